import pytest

from fusewright.optimizer.errors import OptimizerError
from fusewright.optimizer.native.library import describe_library, library_path


def runs_here(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEWRIGHT_ISA", name)
        try:
            return describe_library(library_path()).instruction_set == name
        except OptimizerError:
            return False


# .ci/check-kernels emulates those that this CPU lacks.
WIDER_SETS = list(filter(runs_here, ["avx2", "avx_vnni", "avx512_vnni", "neon", "neon_dot"]))


@pytest.fixture(params=["plain", *WIDER_SETS])
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_ISA", request.param)
    return request.param
