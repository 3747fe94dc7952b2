"""How the page names and colours precisions."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fusewright.optimizer.report import Layer, Totals
from fusewright.optimizer.text import file_size, series, share

# A tone is a class of the stylesheet.
_TONES = {"int8": "portable", "int16": "half", "fp16": "half", "int4": "nibble", "fp32": "float"}
_MEANINGS = {
    "int8-dynamic": "finds its input's scale as the model runs",
    "int8-per-token": "finds a scale for each row of its input as the model runs",
    "int8-blockwise": "has a scale for each block of its weights, and finds those of its input",
    "int8-weights": "stores its weights in INT8, but computes in float",
    "int4": "stores its weights in 4 bits",
}


def family(precision: str) -> str:
    return precision.partition("-")[0]


def tone(precision: str) -> str:
    return _TONES.get(family(precision), "portable" if precision.startswith("int") else "float")


def legend(precisions: Iterable[str | None]) -> dict[str, str]:
    """By tone, the name of each family that occurs."""
    used = {family(precision) for precision in precisions if precision}
    return {colour: name.upper() for name, colour in _TONES.items() if name in used}


def meanings(layers: Iterable[Layer]) -> dict[str, str]:
    """Of the layers' precisions, those whose names do not say enough."""
    used = {layer.precision for layer in layers}
    return {name: meaning for name, meaning in _MEANINGS.items() if name in used}


def count_by_precision(layers: Iterable[Layer]) -> str:
    counts = Counter(family(layer.precision) for layer in layers)
    if set(counts) == {"fp32"}:
        return "all in float"
    return series([f"{count:,} in {name.upper()}" for name, count in counts.most_common()])


def coverage(layers: Sequence[Layer], totals: Totals, lossy_format: str) -> str:
    """How much of the model is in the format: by layers, by bytes and by time."""
    inside = [layer for layer in layers if family(layer.precision) == lossy_format]
    others = [each for each in layers if family(each.precision) not in (lossy_format, "fp32")]
    verb = "is" if len(inside) == 1 else "are"
    counted = f"{len(inside)} of {len(layers)} layers with weights {verb} in {lossy_format.upper()}"
    counted += f", and {count_by_precision(others)}." if others else "."
    if stored := sum(layer.precision == "int8-weights" for layer in inside):
        counted += f" For {stored} of them that is only storage: the arithmetic is in float."
    if not (inside and totals.before_bytes):
        return counted
    held = sum(layer.before_bytes or 0 for layer in inside)
    shares = [
        f"{share(held, totals.before_bytes)} of the {file_size(totals.before_bytes)} of weights"
    ]
    if totals.before_ms:
        taken = sum(layer.before_ms or 0 for layer in inside)
        shares.append(f"{share(taken, totals.before_ms)} of the time")
    subject = f"{'the one' if len(inside) == 1 else 'those'} in {lossy_format.upper()}"
    return f"{counted} Before this job, {subject} accounted for {series(shares)}."
