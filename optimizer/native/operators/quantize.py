"""QuantizeToChannelsLast: a QuantizeLinear and the Transpose that starts a native run.

It has no match, since only layout.py knows where such a Transpose remains.
"""

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import NativeOp

_BODY = """
    step = Constant <value_float: float = @scale> ()
    wide_output_zero = Constant <value_int: int = @output_zero_point> ()
    output_zero = Cast <to = 2> (wide_output_zero)
    levels = QuantizeLinear (input, step, output_zero)
    output = Transpose <perm = [0, 2, 3, 1]> (levels)
"""

OP = NativeOp(ops.QUANTIZE, _BODY)
