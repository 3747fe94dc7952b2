import pytest

from optimizer.errors import OptimizerError
from optimizer.native.library import describe_library, library_path


@pytest.fixture(params=["plain", "avx2", "avx_vnni", "avx512_vnni", "neon", "neon_dot"])
def instruction_set(request, monkeypatch):
    library = library_path()
    monkeypatch.setenv("FUSEWRIGHT_ISA", request.param)
    try:
        assert describe_library(library).instruction_set == request.param
    except OptimizerError:
        pytest.skip(f"this CPU has no {request.param}")
    return request.param
