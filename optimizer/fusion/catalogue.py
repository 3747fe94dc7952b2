"""Every rule, in the order in which they apply. A new rule is one more entry here."""

from enum import Enum, auto

from fusewright.optimizer.fusion import normalize
from fusewright.optimizer.fusion.rule import Draft, Pass, Rule
from fusewright.optimizer.fusion.rules import (
    activations,
    chains,
    cleanup,
    constants,
    fold_backward,
    fold_forward,
    fused_attention,
    fused_ops,
    heads,
    integer_ops,
    layernorm,
    layout,
    operands,
    qdq,
    resize,
    rotary,
    selection,
    siblings,
    signals,
)


class Keep(Enum):
    """When a rule that passed the check is worth having."""

    ALWAYS = auto()
    UNLESS_SLOWER = auto()
    IF_FASTER = auto()
    IF_IT_REPAIRS = auto()
    """Tried only where the runtime's own optimizations take the model out of tolerance."""


PASSES: tuple[Pass, ...] = (
    normalize.INLINE_FUNCTIONS,
    normalize.FREEZE_WEIGHTS,
    normalize.DEAD_CODE,
    normalize.RAISE_OPSET,
)
CLEANUP: tuple[Rule, ...] = (*cleanup.RULES, *layout.RULES, *constants.RULES, *qdq.RULES)
# They take the runtime's own ops apart, so that later stages see one kind of layer.
RAISING: tuple[Rule, ...] = (*fused_ops.RULES, *fused_attention.RULES)
# Whole patterns come before folding, which would take their constants away.
PATTERNS: tuple[Rule, ...] = (*layernorm.RULES, *activations.RULES)
FOLDS: tuple[Rule, ...] = (
    *fold_backward.RULES,
    *chains.RULES,
    *selection.RULES,
    *operands.RULES,
    *resize.RULES,
)

# What the float model and the quantized ones have in common.
SHARED: tuple[Pass | Rule, ...] = (*PASSES, *CLEANUP, *RAISING, *PATTERNS, *FOLDS)

# For ONNX Runtime's CPU kernels, after any quantization.
TUNING: tuple[Rule, ...] = (
    signals.UNIT_HEIGHT,  # First, since a replay may try more of these than its job timed.
    layernorm.KEEP_APART,
    heads.MULTI_HEAD,
    heads.GROUPED_HEADS,
    rotary.ROTARY,
)
# The native kernels take these ops in their standard form.
NEEDED_BY_LOWERING = frozenset(
    [layernorm.KEEP_APART.id, heads.MULTI_HEAD.id, signals.UNIT_HEIGHT.id]
)
# Models of sound often have to stay in float, so this is timed for theirs under any precision.
ALWAYS_TUNED = frozenset([signals.UNIT_HEIGHT.id])

# Only for the float model, each tried by itself.
FINAL: tuple[tuple[Rule, Keep], ...] = (
    (fold_forward.BATCHNORM_INTO_NEXT, Keep.ALWAYS),
    (fold_forward.ARITHMETIC_INTO_NEXT, Keep.ALWAYS),
    *((rule, Keep.UNLESS_SLOWER) for rule in integer_ops.RULES),
    (qdq.DEQUANTIZE_IN_FLOAT, Keep.IF_IT_REPAIRS),
    (siblings.MERGE_CONVS, Keep.IF_FASTER),
    (siblings.MERGE_PROJECTIONS, Keep.IF_FASTER),
    *((rule, Keep.IF_FASTER) for rule in TUNING),
)

# They suit ONNX Runtime's kernels on this CPU. Any other runtime wants its Q/DQ pairs as they are.
FOR_THIS_CPU = frozenset(rule.id for rule in (*integer_ops.RULES, qdq.DEQUANTIZE_IN_FLOAT, *TUNING))


def without_raising() -> list[Pass | Rule]:
    return [rule for rule in SHARED if rule not in RAISING]


def is_raised(draft: Draft) -> bool:
    return any(draft.fired[rule.id] for rule in RAISING)
