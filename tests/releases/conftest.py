from pathlib import Path

import pytest

RELEASES = sorted(folder for folder in (Path(__file__).parent / "stored").iterdir())


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """A folder that record.py wrote."""
    return request.param
