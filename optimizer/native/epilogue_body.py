"""From `unscaled` sums to the `output`."""

from collections.abc import Iterator, Sequence
from itertools import count

from fusewright.optimizer.native import ops

# In a step, `$` stands for a prefix that keeps its names apart from those of other steps.
_OPERAND = """
    $levels = Cast <to = 1> (operand)
    $centred = Sub ($levels, $zero_point)
    $aligned = Mul ($centred, $scale)
"""
_CURVE = """
    $zero = Constant <value_float = 0.0> ()
    $half = Constant <value_float = 0.5> ()
    $one = Constant <value_float = 1.0> ()
    $minus_one = Constant <value_float = -1.0> ()
    $scaled = Mul ({before}, $scale)
    $t = Clip ($scaled, $minus_one, $one)
    $u = Mul ($t, $t)
    $a1 = Mul ($u, $p7)   $a2 = Add ($a1, $p5)
    $a3 = Mul ($a2, $u)   $a4 = Add ($a3, $p3)
    $a5 = Mul ($a4, $u)   $a6 = Add ($a5, $p1)
    $numerator = Mul ($a6, $t)
    $b1 = Mul ($u, $q6)   $b2 = Add ($b1, $q4)
    $b3 = Mul ($b2, $u)   $b4 = Add ($b3, $q2)
    $b5 = Mul ($b4, $u)
    $denominator = Add ($b5, $one)
    $ratio = Div ($numerator, $denominator)
    $raised = Add ($ratio, $half)
    $curve = Clip ($raised, $zero, $one)
"""
_STEPS = {
    "clip": "{after} = Clip ({before}, $low, $high)",
    "leaky_relu": f"""
        $unit = Constant <value_float = {2.0**-ops.SLOPE_FRACTION_BITS:.30f}> ()
        $slope = Mul ($multiplier, $unit)
        $zero = Constant <value_float = 0.0> ()
        $negative = Less ({{before}}, $zero)
        $sloped = Mul ({{before}}, $slope)
        {{after}} = Where ($negative, $sloped, {{before}})
    """,
    "affine": "$scaled = Mul ({before}, $scale)  {after} = Add ($scaled, $offset)",
    "add": _OPERAND + "{after} = Add ({before}, $aligned)",
    "multiply": _OPERAND + "{after} = Mul ({before}, $aligned)",
    "hard_gate": """
        $scaled = Mul ({before}, $scale)
        $ramp = Add ($scaled, $offset)
        $gate = Clip ($ramp, $low, $high)
        {after} = Mul ({before}, $gate)
    """,
    "curve": _CURVE + "{after} = Identity ($curve)",
    "gate": _CURVE + "{after} = Mul ({before}, $curve)",
}
TO_UINT8 = """
    rounded = Round ({})
    wide_output_zero = Constant <value_int: int = @output_zero_point> ()
    output_zero = Cast <to = 1> (wide_output_zero)
    levels = Add (rounded, output_zero)
    lowest = Constant <value_float = 0.0> ()
    highest = Constant <value_float = 255.0> ()
    saturated = Clip (levels, lowest, highest)
    output = Cast <to = 2> (saturated)
"""


def epilogue_body(steps: Sequence[str], to_float: bool) -> Iterator[str]:
    yield "scaled = Mul (unscaled, scale)  value0 = Add (scaled, bias)"
    if steps:
        yield "arguments = Constant <value_floats: floats = @step_arguments> ()"
    positions = count()
    for index, kind in enumerate(steps):
        prefix = f"step{index}_"
        for name in ops.STEP_ARGUMENTS[kind]:
            yield f"{prefix}{name}_at = Constant <value_int = {next(positions)}> ()"
            yield f"{prefix}{name} = Gather (arguments, {prefix}{name}_at)"
        text = _STEPS[kind].format(before=f"value{index}", after=f"value{index + 1}")
        yield text.replace("$", prefix)
    last = f"value{len(steps)}"
    yield f"output = Identity ({last})" if to_float else TO_UINT8.format(last)
