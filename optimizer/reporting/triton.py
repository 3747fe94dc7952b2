"""The `config.pbtxt` with which Triton serves a job's best model."""

import json
from collections.abc import Sequence
from pathlib import Path

import onnxruntime as ort

from fusewright.optimizer import artifacts
from fusewright.optimizer.gate.checks import accuracy_checks
from fusewright.optimizer.job import Job
from fusewright.optimizer.report import Summary
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.selection.delivery import Delivery

_FLOATS = {"float16": "FP16", "float": "FP32", "double": "FP64", "bfloat16": "BF16"}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {
    f"tensor({name})": f"TYPE_{_FLOATS.get(name, name.upper())}"
    for name in (*_FLOATS, *_INTEGERS, "bool", "string")
}


def deserves_serving_native(job: Job, summary: Summary) -> bool:
    """An explicit precision delivers a native model even if it is slower, or over the budget."""
    if not (native := summary.native) or (native.speedup or 0) <= (summary.speedup or 0):
        return False
    return all(check.verdict == "passed" for check in accuracy_checks(native.fidelity, job.limits))


def write_triton_configs(
    parts: Sequence[tuple[Job, Delivery]], folder: Path, native: bool
) -> list[str]:
    """Returns their names. Only for ONNX Runtime on a CPU, and for tensors that Triton has."""
    written = []
    for job, delivery in parts:
        if not job.target.rules.runtime_ops:
            continue
        portable = delivery.models[artifacts.MODEL]
        served = delivery.models.get(artifacts.NATIVE_MODEL, portable) if native else portable
        library = served.candidate.ops_library
        # Triton wants the very sizes that the runtime infers, which may be more than are declared.
        inputs, outputs = Session(served.path, ops_library=library).interface()
        if not inputs or any(each.type not in _TYPES for each in (*inputs, *outputs)):
            continue
        # It takes an input of unknown rank for a scalar.
        if any(job.workload.timing_feeds[0][each.name].ndim != len(each.shape) for each in inputs):
            continue
        lines = [
            f"# Serves {served.path.name}, as 1/model.onnx.",
            'backend: "onnxruntime"',
            "# Requests are not merged, so each is computed as the job's samples were.",
            "max_batch_size: 0",
            *(_tensor("input", each) for each in inputs),
            *(_tensor("output", each) for each in outputs),
            "instance_group { kind: KIND_CPU }",
            'parameters { key: "intra_op_thread_count" '
            f'value {{ string_value: "{job.options.threads}" }} }}',
        ]
        if library:
            path = f"/models/{portable.path.stem}/{artifacts.NATIVE_LIBRARY}"
            lines += [
                "# Triton opens this path as it is. Change it if the repository is not at /models.",
                f"model_operations {{ op_library_filename: {_quoted(path)} }}",
            ]
        written.append(artifacts.triton_config_of(served.path.name))
        (folder / written[-1]).write_text("\n".join(lines) + "\n", "utf-8")
    return written


def _tensor(role: str, tensor: ort.NodeArg) -> str:
    """Triton passes a scalar as one element."""
    dims = [size if isinstance(size, int) else -1 for size in tensor.shape] or [1]
    name, data_type = _quoted(tensor.name), _TYPES[tensor.type]
    return f"{role} {{ name: {name} data_type: {data_type} dims: {dims} }}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
