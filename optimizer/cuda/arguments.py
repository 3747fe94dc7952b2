"""The structs of csrc/arguments.cuh."""

import numpy as np

MAX_STEPS, MAX_STEP_ARGUMENTS = 8, 8

_POINTERS = "input weights taps first_sums scale bias operand output"
_INTEGERS = """
    rows slices groups inputs group_inputs outputs group_outputs padded_outputs
    height width output_height output_width stride_down stride_right pad_top pad_left
    operand_stride input_zero_point output_zero_point
"""

TAP = np.dtype([(name, np.uint32) for name in ("offset", "down", "right", "unused")])
ARGUMENTS = np.dtype(
    [
        *((name, np.uint64) for name in _POINTERS.split()),
        *((name, np.int32) for name in _INTEGERS.split()),
        ("steps", np.float32, (MAX_STEPS, MAX_STEP_ARGUMENTS)),
    ],
    align=True,
)
