"""Every rule, in the order in which they apply. A new rule is one more entry here."""

from optimizer.fusion import normalize, opset
from optimizer.fusion.rule import Rule, Step
from optimizer.fusion.rules import cleanup, fold_backward

STEPS: tuple[Step, ...] = (
    normalize.INLINE_FUNCTIONS,
    normalize.FREEZE_WEIGHTS,
    normalize.DEAD_CODE,
    opset.RAISE_OPSET,
)
CLEANUP: tuple[Rule, ...] = (*cleanup.RULES,)
# Whole patterns come before folding, which would take their constants away.
PATTERNS: tuple[Rule, ...] = ()
FOLDS: tuple[Rule, ...] = (*fold_backward.RULES,)

SHARED: tuple[Step | Rule, ...] = (*STEPS, *CLEANUP, *PATTERNS, *FOLDS)
