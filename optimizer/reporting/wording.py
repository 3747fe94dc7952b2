"""The stages' findings as sentences."""

from typing import assert_never

from fusewright.optimizer import artifacts, findings
from fusewright.optimizer.job import Job
from fusewright.optimizer.report import MAX_DB, ORIGINAL
from fusewright.optimizer.search.candidate import FUSED


def clause(fault: findings.Fault) -> str:
    """It follows "since" or "but"."""
    match fault:
        case findings.OutsideLimit("min_sqnr_db", _, estimate) if estimate.value <= -MAX_DB:
            return "its outputs are unusable"
        case findings.OutsideLimit(name, bound, estimate, close):
            expected = f"the expected {name.partition('_')[2]} of {round(estimate.value, 3):z.3g}"
            return f"{expected} {'is too close to' if close else 'misses'} {name} {bound:g}"
        case findings.NonFinite():
            return "its outputs hold NaN or infinite values"
        case findings.Collapsed(channels):
            return f"{channels} output channels became constant"
        case findings.FailedChecks(checks, samples):
            missed = (
                each.name if each.value in (None, -MAX_DB) else f"{each.name} with {each.value:.4g}"
                for each in checks
            )
            return f"it misses {' and '.join(missed)} on the {samples} evaluation samples"
        case findings.Refused(runtime, reason):
            return f"it does not run in {runtime}: {reason.rstrip('.')}"
        case findings.WorseThanOriginal(runtime, limits):
            return f"it misses {' and '.join(limits)}, which the original meets, in {runtime}"
        case findings.NoFaster(rival):
            name = "the original" if rival == ORIGINAL else rival
            return f"timed afresh, it was no faster than {name}"
        case findings.Slower():
            return "timed afresh, it was slower than the original"
    assert_never(fault)


def note(found: findings.Note, job: Job) -> str:
    name = job.format.upper()
    match found:
        case findings.NothingToConvert():
            return _nothing_to_convert(job)
        case findings.TooLittleInInt8():
            return (
                "model.onnx stays in float: less than half of its multiplications could be in "
                "INT8, and no gain can be measured here. Precision 'int8' would quantize them all "
                "the same."
            )
        case findings.TooFewSamples(candidate, fault):
            return (
                f"{fault.samples} evaluation samples are too few to tell whether '{candidate}' "
                f"really is outside the budget: {clause(fault)}, but the interval reaches the "
                "limit. More evaluation samples may clear it."
            )
        case findings.SteppedDown(candidate, fault, successor):
            return (
                f"The job stepped down from '{candidate}' to the safer plan '{successor}', since "
                f"{clause(fault)}. Those samples thereby took part in the choice, so its figures "
                "may be a little too good."
            )
        case findings.Recovered(gains_db):
            methods = (f"{method} (+{gain:.1f} dB)" for method, gain in gains_db.items())
            return f"In {name}, accuracy was won back by {', '.join(methods)}."
        case findings.RecoveryDropped(dropped):
            return f"Tried and dropped, for no gain on held-out samples: {', '.join(dropped)}."
        case findings.OpsetRaised(opset):
            return f"{name} needs opset {opset}, so model.onnx has that one."
        case findings.OnlyStoredInHalf(layer):
            return (
                "Some values grow or shrink with a dynamic axis. The layers that read them, such "
                f"as '{layer}', compute in float32 and use float16 only to store their weights."
            )
    assert_never(found)


def warning(problem: findings.Problem, job: Job) -> str:
    name = job.format.upper()
    match problem:
        case findings.IdleExclusion(pattern):
            return (
                f"'{pattern}' is excluded, but matches no node of the fused model. "
                "Use an op type, or a name from the report's layers."
            )
        case findings.OpsetTooOld(needed, reason):
            return (
                f"{name} needs opset {needed}, and the model could not be converted to it"
                f"{reason and f' ({reason})'}. Export it again at that opset or a later one."
            )
        case findings.RuleBroken(reason):
            return (
                f"No {name} model is delivered, since a candidate broke a rule of the target "
                f"'{job.target.name}': {reason}. Naming that node under 'exclude' may help."
            )
        case findings.FormatRefused(reason):
            return f"The runtime refused the {name} model, so none is delivered: {reason}"
        case findings.KernelsUnavailable(reason):
            return f"No native model is built. {reason}"
        case findings.KernelsRefused(reason):
            return f"No native model is built, since it did not run: {reason}"
        case findings.MayOverflow(room, longest_axis):
            length = ""
            if longest_axis:
                tensor, axis, size = longest_axis
                length = f", which is about {room * size:,.0f} along axis {axis} of '{tensor}'"
            return (
                "The plan keeps values in float16 that grow with the input's length. They may "
                f"overflow on inputs over {room:.3g} times as long as the samples{length}. "
                "Run the job without the plan to keep them in float32."
            )
        case findings.Dropped(candidate, fault) if candidate == FUSED:
            outputs = " The original, if delivered, has all its outputs."
            return (
                f"The fused model is dropped: {clause(fault)}. Do not use {artifacts.FUSED_MODEL} "
                f"on this target.{outputs if job.workload.source.dropped_outputs else ''}"
            )
        case findings.Dropped(candidate, fault):
            return f"The candidate '{candidate}' is dropped: {clause(fault)}."
    assert_never(problem)


def _nothing_to_convert(job: Job) -> str:
    if job.format == "int8":
        return (
            "Nothing can be quantized: the model has no Conv, Gemm, MatMul, recurrent layer or "
            "embedding table with constant float32 or float16 weights."
        )
    if job.format == "fp16":
        return "Nothing can be stored in FP16: no layer has float32 weights."
    rules = job.target.rules
    depth = f" whose depth is a multiple of {min(rules.int4_blocks)}"
    return (
        "Nothing can be stored in INT4: the model has no Gemm or MatMul with constant "
        f"weights{'' if rules.int4_by_channel else depth}"
        f"{', and no embedding table' if rules.integer_tables else ''}. "
        "Use precision 'int8' or 'fp16'."
    )
