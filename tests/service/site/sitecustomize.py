"""With this folder on PYTHONPATH, a real service runs tests/stand_in.py as its pipeline."""

import sys
from pathlib import Path

if sys.orig_argv[-2:] == ["-m", "optimizer"]:
    sys.path.insert(0, str(Path(__file__).parents[3]))
    from tests import stand_in

    sys.modules["optimizer.pipeline"] = stand_in
