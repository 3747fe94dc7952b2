import shutil

import pytest

from tests.conftest import lacking
from tests.optimizer.cuda.emulation import Build


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Without the sanitizers, which `.ci/check-cuda` adds."""
    if not shutil.which("g++"):
        lacking("The emulator needs g++")
    return Build(tmp_path_factory.mktemp("emulator"), sanitizers=()).made()
