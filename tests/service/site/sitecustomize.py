"""With this folder on PYTHONPATH, a real service runs tests/stand_in.py as its pipeline."""

import os
import sys
from pathlib import Path

if sys.orig_argv[-2:] == ["-m", "fusewright.optimizer"]:
    sys.path.insert(0, str(Path(__file__).parents[3]))
    from tests import stand_in

    sys.modules["fusewright.optimizer.pipeline"] = stand_in
elif sys.orig_argv[-2:] == ["-m", "fusewright.optimizer.targets"]:
    offers = b'"targets": ["cpu", "arm64", "openvino"], "runtime_versions": ["1.23"]'
    os.write(1, b'{"cpu": "Stand-in CPU", "platforms": ["macos-arm64"], %s}\n' % offers)
    os._exit(0)
else:
    # The API and the worker must get by without them.
    sys.modules.update(dict.fromkeys(["numpy", "onnx", "onnxruntime"]))
