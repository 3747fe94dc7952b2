"""The report's notes: what was done and why."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from optimizer import artifacts
from optimizer.delivery import WITHDRAWN, Delivery
from optimizer.measure.latency import Laps
from optimizer.quantization.plan import Format
from optimizer.report import Layer
from optimizer.search.choice import beats
from optimizer.search.contender import ORIGINAL, Contender
from optimizer.search.contest import Contest

_NAMES_SHOWN = 4
_TEMPTING_GAIN = 1.1
# Below this, the noise is a quarter of the signal or more.
_USELESS_BELOW_DB = 6


def notes(
    contest: Contest, delivery: Delivery, layers: Sequence[Layer], lossy_format: Format
) -> Iterator[str]:
    delivered = delivery.models[artifacts.MODEL].contender
    is_quantized = delivered.outcome == "quantized"
    if is_quantized:
        count = sum(layer.precision.startswith(lossy_format) for layer in layers)
        rest = sum(layer.precision != "fp32" for layer in layers) - count
        verb = "is" if count == 1 else "are"
        sentence = f"{count} of {len(layers)} layers with weights {verb} in {lossy_format.upper()}"
        yield sentence + (f", and {rest} at 8 bits." if rest else ".")
    by_reason = defaultdict(list)
    for layer in layers:
        if layer.reason:
            by_reason[layer.reason].append(layer.name)
    for reason, names in by_reason.items():
        subject = "1 layer stays" if len(names) == 1 else f"{len(names)} layers stay"
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        yield f"{subject} in float ({reason}): {', '.join(names[:_NAMES_SHOWN])}{more}."

    withdrawn = {name: why for name, why in delivery.verdicts.items() if why.startswith(WITHDRAWN)}
    for name, why in withdrawn.items():
        yield f"The candidate '{name}' won, but is not delivered: {why.removeprefix(WITHDRAWN)}"
    portable = [each for each in contest.contenders if each.model and not each.is_native]
    if portable and not is_quantized and not withdrawn:
        yield _why_float(portable, delivered, contest.laps)
    if contest.laps:
        yield from _beyond_the_budget(portable, delivered, contest.laps)
    for each in contest.contenders:
        if each.is_native and artifacts.NATIVE_MODEL not in delivery.models:
            yield f"No native model is delivered. {delivery.verdicts[each.name]}"


def _why_float(int8: Sequence[Contender], delivered: Contender, laps: Laps | None) -> str:
    if laps is None or all(each.shortfalls for each in int8):
        best = min(int8, key=lambda each: each.noise)
        return f"No INT8 model kept to the budget. For the most accurate, {best.shortfalls[0]}."
    # INT8 may well beat the original, and still lose to its fusion.
    rival = "the original" if delivered.name == ORIGINAL else "the fused float model"
    if any(beats(each.name, delivered.name, laps) for each in int8 if each.shortfalls):
        return f"No INT8 model within the budget was clearly faster than {rival}."
    return (
        f"No INT8 model was clearly faster than {rival}, at any accuracy, "
        "so model.onnx stays in float."
    )


def _beyond_the_budget(
    lossy: Sequence[Contender], delivered: Contender, laps: Laps
) -> Iterator[str]:
    """What a looser budget would buy. No budget admits a collapsed channel."""
    gains = {each.name: laps.timing(each.name, delivered.name).speedup for each in lossy}
    tempting = [
        each
        for each in lossy
        if each.shortfalls
        and not each.assessment.fidelity.collapsed_channels
        and each.assessment.fidelity.metrics["sqnr_db"].value >= _USELESS_BELOW_DB
        and gains[each.name] >= _TEMPTING_GAIN
        and beats(each.name, delivered.name, laps)
        and beats(each.name, ORIGINAL, laps)
    ]
    if tempting:
        fastest = max(tempting, key=lambda each: gains[each.name])
        yield (
            f"A looser budget under 'accuracy' would buy speed: '{fastest.name}' is "
            f"{gains[fastest.name]:.2f}x as fast as model.onnx, "
            f"but {' and '.join(fastest.shortfalls)}."
        )
