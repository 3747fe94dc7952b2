"""How a plan's forms are written for the native kernels, and which forms those do without."""

from fusewright.optimizer.graph.layers import Dense, EmbeddingTable, Layer
from fusewright.optimizer.native.branches import is_lowerable
from fusewright.optimizer.native.native_op import Algorithms
from fusewright.optimizer.native.operators.recurrent import has_kernel
from fusewright.optimizer.quantization.eligibility import may_be_blockwise, never_ran
from fusewright.optimizer.quantization.plan import (
    BLOCKS,
    INT4,
    WEIGHTS,
    Form,
    Kernel,
    LayerPlan,
    Plan,
)
from fusewright.optimizer.quantization.quantizer import Quantizer


def algorithms_of(plan: Plan) -> Algorithms:
    return Algorithms(
        plan.nodes_on(Kernel.WINOGRAD), plan.int16, plan.byte_winograd, plan.skips_padding
    )


def for_native_kernels(plan: Plan, quantizer: Quantizer) -> Plan:
    if plan.format == "int4":
        return _in_blocks(plan, quantizer)
    # They scale each row of any dynamic layer, so the graph need not spell that out.
    plain = {"precision": Form.DYNAMIC}
    per_token = {n: x for n, x in plan.layers.items() if x.precision == Form.PER_TOKEN}
    plan = plan.with_layers({n: x.model_copy(update=plain) for n, x in per_token.items()})
    # The recurrent kernels start from stored weights, and are more exact than the dynamic form.
    dynamic = (quantizer.layers[n] for n, x in plan.layers.items() if x.precision == Form.DYNAMIC)
    stepped = [x.name for x in dynamic if has_kernel(x.node) and _gets_a_kernel(x, quantizer)]
    return plan.with_layers({n: WEIGHTS for n in stepped if plan.kernels.get(n) != Kernel.RUNTIME})


def _in_blocks(plan: Plan, quantizer: Quantizer) -> Plan:
    """Both widths as MatMulNBits, which is how the format `int8` writes blocks."""
    forms = {}
    for name, form in plan.layers.items():
        layer = quantizer.layers[name]
        if may_be_blockwise(layer, quantizer.rules):
            forms[name] = BLOCKS if form == WEIGHTS and _gets_a_kernel(layer, quantizer) else form
        elif isinstance(layer, Dense) and form == INT4:
            forms[name] = WEIGHTS
    return plan.with_layers(forms).model_copy(update={"format": "int8"})


def _gets_a_kernel(layer: Layer, quantizer: Quantizer) -> bool:
    """As far as its place tells. In a branch that no sample takes, none could be verified."""
    return is_lowerable(layer.within) and not never_ran(layer, quantizer.bodies_that_ran)


def would_untie(name: str, form: LayerPlan, quantizer: Quantizer) -> bool:
    """A table shares only a product's 8-bit weights. In 4 bits, each would need its own."""
    sharers = quantizer.float_model().sharers[name]
    kinds = (Dense, EmbeddingTable)
    return form == INT4 and all(any(isinstance(x, kind) for x in sharers) for kind in kinds)
