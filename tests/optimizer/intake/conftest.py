import pytest

from tests.optimizer.intake.support import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
