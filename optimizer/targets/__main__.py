"""Prints as JSON this machine's CPU, runtimes and libraries, and the targets that it can run."""

import json
import sys
from contextlib import redirect_stdout

from fusewright.optimizer.native.library import installed_platforms
from fusewright.optimizer.process.runtime_versions import current_version, installed_versions
from fusewright.optimizer.runtimes.environment import cpu_name
from fusewright.optimizer.targets.catalogue import TARGETS

# ONNX Runtime prints its complaints about a provider.
with redirect_stdout(sys.stderr):
    runnable = [name for name, target in TARGETS.items() if target.find_runtime()]
versions = sorted({current_version(), *installed_versions()})
offers = {"targets": runnable, "runtime_versions": versions, "platforms": installed_platforms()}
print(json.dumps({"cpu": cpu_name(), **offers}))
