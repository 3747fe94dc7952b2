"""What to do about a failed job, beyond what its own message says."""

from dataclasses import dataclass

from fusewright.optimizer.errors import ErrorCode


@dataclass(frozen=True)
class Advice:
    heading: str
    next_step: str
    may_pass: bool = False
    """Whether the same job could succeed another time."""


ADVICE = {
    ErrorCode.INVALID_MODEL: Advice(
        "The model could not be read",
        "Send an .onnx file that loads in ONNX Runtime, or an archive of the folder that its "
        "exporter wrote. The samples and options are kept for the next run.",
    ),
    ErrorCode.INVALID_SAMPLES: Advice(
        "The samples do not fit the model",
        "Send an .npz file with one array for each input, by name, as from "
        '`np.savez("samples.npz", input=images)`. Text and sound need the tokenizer and '
        "configuration files in the model's archive. A stored model need not be uploaded again.",
    ),
    ErrorCode.INVALID_OPTIONS: Advice(
        "The options do not fit this model",
        "Change the option that the message names. The files need not be uploaded again.",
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
        "Run it again. If it dies at the same stage, try without the native model, and give the "
        "log below to the server's operator.",
        may_pass=True,
    ),
    ErrorCode.INTERNAL: Advice(
        "Fusewright hit a fault of its own",
        "Run it again. If that fails too, report it with the log below.",
        may_pass=True,
    ),
}
