"""What to do about a failed job, beyond what its own message says."""

import re
from dataclasses import dataclass, replace

from fusewright.app.web.option_fields import Field
from fusewright.app.web.option_layout import COMPARISON, OPTIMIZATION
from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.reporting.render.options import dotted
from fusewright.store.tables import Job, UploadKind


@dataclass(frozen=True)
class Advice:
    heading: str
    next_step: str
    may_pass: bool = False
    """Whether the same job could succeed another time."""
    options: tuple[Field, ...] = ()
    """The form's fields for those that the message names."""
    at_fault: tuple[str, ...] = ()
    """The roles of the files, or the paths of the options, that the form marks."""


_ADVICE = {
    ErrorCode.INVALID_MODEL: Advice(
        "The model cannot be used",
        "Send an .onnx file that runs in ONNX Runtime, or an archive of the folder that its "
        "exporter wrote. The samples and options are kept for the next run.",
    ),
    ErrorCode.INVALID_SAMPLES: Advice(
        "The samples do not fit the model",
        "Send samples as the message describes. An .npz file with one array for each input, by "
        "name, fits any model. Text and sound need the tokenizer and configuration files in the "
        "model's archive. A stored model need not be uploaded again.",
    ),
    ErrorCode.INVALID_OPTIONS: Advice(
        "The options do not fit this job",
        "Change the options as the message says. The files need not be uploaded again.",
    ),
    ErrorCode.UNSUPPORTED_MODEL: Advice(
        "This model is not supported",
        "Export it again without what the message names, and send that in its place.",
    ),
    ErrorCode.LIMIT_EXCEEDED: Advice(
        "The job is over a limit",
        "Send less, or ask the server's operator to make room.",
    ),
    ErrorCode.OUT_OF_MEMORY: Advice(
        "The job ran out of memory",
        "Send fewer or smaller samples, time at smaller shapes, or ask the server's operator to "
        "raise `FUSEWRIGHT_JOB_MEMORY_MB`.",
    ),
    ErrorCode.TIMEOUT: Advice(
        "The job ran out of time",
        "Lower its time budget, send fewer evaluation samples, or ask the server's operator to "
        "raise `FUSEWRIGHT_JOB_TIMEOUT_S`.",
    ),
    ErrorCode.CRASHED: Advice(
        "The job's process died",
        "Run it again. If it dies at the same stage, give the log below to the server's operator.",
        may_pass=True,
    ),
    ErrorCode.INTERNAL: Advice(
        "Fusewright hit a fault of its own",
        "Run it again. If that fails too, report it with the log below.",
        may_pass=True,
    ),
}
_UNLIKE_MODELS = Advice(
    "The two models cannot be compared",
    "Both must run in ONNX Runtime, with the same inputs and outputs. Replace the one that the "
    "message names; the other files and the options are kept.",
)
_WRONG_PLAN = Advice(
    "The plan does not fit this job",
    "Send the plan with the files and options that it was made from, or leave it out to search "
    "afresh.",
    at_fault=("plan",),
)
_GPU_MEMORY = Advice(
    "The GPU ran out of memory",
    "If the model needs more than this GPU has, run the job on a worker with a larger one.",
)
_FILES_AT_FAULT = {
    ErrorCode.INVALID_MODEL: UploadKind.MODEL,
    ErrorCode.UNSUPPORTED_MODEL: UploadKind.MODEL,
    ErrorCode.INVALID_SAMPLES: UploadKind.DATASET,
}
# Where a message means the whole section, this is the field to begin with.
_SPOKEN_AS = {"preprocess.preset": "preprocess"}


def advice_on(job: Job) -> Advice | None:
    code, message = job.error_code, job.error_message or ""
    if code is None:
        return None
    layout = COMPARISON if job.candidate_id else OPTIMIZATION
    advice = _ADVICE[code]
    if code == ErrorCode.INVALID_MODEL and job.candidate_id:
        advice = _UNLIKE_MODELS
    elif code == ErrorCode.OUT_OF_MEMORY and message.startswith("The GPU"):
        advice = _GPU_MEMORY
    elif code == ErrorCode.INVALID_OPTIONS and job.plan_name and re.search(r"\bplan\b", message):
        advice = _WRONG_PLAN
    # In other messages a plain word such as "outputs" is seldom the option.
    given = dotted(job.options) if code == ErrorCode.INVALID_OPTIONS else {}
    options = tuple(x for x in layout.fields if _is_named(x.path, message, x.path in given))
    paths = tuple(x.path for x in options if code == ErrorCode.INVALID_OPTIONS)
    at_fault = advice.at_fault or paths or _files_at_fault(job, _FILES_AT_FAULT.get(code), message)
    return replace(advice, options=options, at_fault=at_fault)


def _is_named(path: str, message: str, is_given: bool) -> bool:
    """One that was given counts by its bare name. Any other must stand out as an option's."""
    name = re.escape(_SPOKEN_AS.get(path, path))
    spellings = [f"`{name}`", f"option '{name}'", f"under '{name}'"]
    if is_given:
        spellings.append(rf"(?<![\w.]){re.escape(path.rpartition('.')[2])}(?![\w])")
    if "_" in path or "." in path:
        spellings.append(rf"\b{re.escape(path)}\b")
    return re.search("|".join(spellings), message) is not None


def _files_at_fault(job: Job, kind: UploadKind | None, message: str) -> tuple[str, ...]:
    """Those of the kind that the message names, or else all of them."""
    suspects = {role: file.name for role, file in job.uploads.items() if file.kind == kind}
    if "candidate" in suspects and message.startswith(("Model A", "Model B")):
        return ("model" if message.startswith("Model A") else "candidate",)
    named = [
        x for x, name in suspects.items() if re.search(rf"(?<![\w.-]){re.escape(name)}", message)
    ]
    return tuple(named or suspects)
