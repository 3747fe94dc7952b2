"""What a plan is called in the log and the report."""

from collections import Counter

from fusewright.optimizer.quantization.plan import Form, Plan

_FORM_NAMES = {
    Form.FLOAT: "in float",
    Form.STATIC: "static",
    Form.DYNAMIC: "dynamic",
    Form.PER_TOKEN: "per token",
    Form.BLOCKS: "blockwise",
    Form.WEIGHTS: "weights",
    Form.INT4: "in 4 bits",
}
_NOT_INT8 = {_FORM_NAMES[Form.FLOAT], _FORM_NAMES[Form.INT4]}


def candidate_name(plan: Plan) -> str:
    """Such as `int8 static`, or `mixed (4 in float, 12 dynamic)`."""
    if plan.format != "int8":
        return _storage_name(plan)
    kinds = Counter(
        _FORM_NAMES[layer.precision] + (" balanced" if layer.balanced else "")
        for layer in plan.layers.values()
    )
    if not plan.quantized:
        return "int16" if plan.int16 else "int8 as uploaded"
    if len(kinds) == 1:
        return "int4" if kinds.keys() <= _NOT_INT8 else f"int8 {next(iter(kinds))}"
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return f"{'mixed' if kinds.keys() & _NOT_INT8 else 'int8'} ({counts})"


def _storage_name(plan: Plan) -> str:
    """Such as `fp16`, or `int4 (3 in int8-weights)`."""
    others = Counter(x.precision for x in plan.layers.values() if x.precision != plan.format)
    counts = ", ".join(f"{count} in {form}" for form, count in others.most_common())
    return f"{plan.format} ({counts})" if counts else plan.format
