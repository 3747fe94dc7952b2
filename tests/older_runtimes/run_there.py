"""run_there.py FOLDER LIBRARY, in an environment that has only onnxruntime and NumPy.

Runs each NAME.onnx of the folder on NAME.npz with default options, without the library and with
it. Prints a JSON object of each run's error, or of its outputs' file and the ops in its profile.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort


def run(model, library, stem):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if library:
        options.register_custom_ops_library(library)
        options.enable_profiling, options.profile_file_prefix = True, stem
    session = ort.InferenceSession(str(model), options)
    names = [output.name for output in session.get_outputs()]
    results = session.run(None, dict(np.load(model.with_suffix(".npz"))))
    np.savez(f"{stem}.npz", **dict(zip(names, results, strict=True)))
    events = json.loads(Path(session.end_profiling()).read_text()) if library else []
    ops = {event["args"]["op_name"] for event in events if event["cat"] == "Node"}
    return {"outputs": Path(f"{stem}.npz").name, "ops": sorted(ops)}


def main(folder, library):
    chosen = ctypes.CDLL(library).FusewrightInstructionSet
    chosen.restype = ctypes.c_char_p
    runs = {"instruction_set": chosen().decode()}
    for model in sorted(Path(folder).glob("*.onnx")):
        for way, path in (("without", None), ("with", library)):
            try:
                found = run(model, path, f"{model}-{way}-{ort.__version__}")
            except Exception as error:  # The runtime's exception classes share no narrower base.
                found = {"error": str(error)}
            runs.setdefault(model.stem, {})[way] = found
    print(json.dumps(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
