from dataclasses import replace

import numpy as np
import pytest

from fusewright.optimizer.cuda.launches import PlacedCall
from fusewright.optimizer.cuda.layer import Step
from fusewright.optimizer.cuda.packing import with_wide_groups
from fusewright.optimizer.graph.declined import DeclinedError
from tests.optimizer.cuda.cases import ADD, LEAKY, case
from tests.optimizer.cuda.check import nowhere
from tests.optimizer.cuda.reference import sums_of

CONV = case((1, 3, 3, 16), 16, (ADD,), kernel=(1, 1))


@pytest.mark.parametrize(
    ("fields", "levels", "operand", "reason"),
    [
        ({"steps": (Step("erf", ()),)}, (1, 3, 3, 16), (), "has no step 'erf'"),
        ({"steps": (LEAKY,) * 9}, (1, 3, 3, 16), (), "more than 8 steps"),
        ({"pads": (0, 0, 0, 2**21)}, (1, 3, 3, 16), (), "padding or stride is over"),
        ({}, (2**15, 64, 64, 16), (), "too large for 32-bit offsets"),
        ({}, (0, 3, 3, 16), (), "is empty"),
        ({}, (1, 1, 1, 16), (1, 3, 3, 16), "to a larger shape"),
    ],
)
def test_what_the_kernel_does_not_cover_is_declined(fields, levels, operand, reason):
    levels, operand = (np.broadcast_to(np.uint8(1), shape) for shape in (levels, operand))
    with pytest.raises(DeclinedError, match=reason):
        PlacedCall(nowhere(90), replace(CONV.layer, **fields), levels, operand)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "joined_groups"),
    [(96, 96, 96, 6), (24, 48, 24, 3), (128, 64, 32, 8), (7, 7, 7, 7), (32, 32, 2, 2)],
)
def test_narrow_groups_are_joined_with_the_same_sums(inputs, outputs, groups, joined_groups):
    given = case((1, 3, 3, inputs), outputs, kernel=(2, 2), groups=groups)
    joined = with_wide_groups(given.layer)
    assert joined.groups == joined_groups
    np.testing.assert_array_equal(sums_of(joined, given.call.levels), given.call.sums)
