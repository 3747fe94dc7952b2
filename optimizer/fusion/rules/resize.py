"""A cubic Resize of a constant to a computed size, as vision transformers fit their positions.

    Resize(x, [h, w])  =  Resize(I, [h, rows]) @ x @ Resize(I, [columns, w])

Resizing is linear, and treats each axis by itself. The runtime's cubic kernel is slow, so it gets
only two identity matrices, and no longer every channel. Left alone: a Resize by scales, which the
runtime skips for both axes or for neither.
"""

from itertools import takewhile

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.spelling import Spelling
from fusewright.optimizer.graph.query import attribute, constant_of, input_at, made_by

# Under each, an axis that keeps its length keeps its values.
_SAMPLINGS = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")


def _resize_by_products(rewriter: Rewriter, node: ir.Node) -> bool:
    table, sizes = constant_of(node.inputs[0]), input_at(node, 3)
    joined = made_by(sizes, "Concat")
    if table is None or joined is None or attribute(node, "mode") != "cubic":
        return False
    if not (
        table.dtype == np.float32
        and table.ndim == 4
        and _leading_sizes(rewriter, joined)[:2] == table.shape[:2]
        and attribute(node, "coordinate_transformation_mode", "half_pixel") in _SAMPLINGS
        and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        and "axes" not in node.attributes
        and np.isfinite(table).all()
    ):
        return False
    spell, (rows, columns) = Spelling(rewriter, node), table.shape[2:]
    height, width = (spell("Gather", sizes, [axis]) for axis in (2, 3))

    def weights(length: int, *target: ir.Value | list[int]) -> ir.Value:
        identity, shape = np.eye(length, dtype=np.float32), spell("Concat", *target, axis=0)
        return spell("Resize", identity, None, None, shape, **node.attributes)

    widened = spell("MatMul", node.inputs[0], weights(columns, [columns], width))
    return spell.finish(spell("MatMul", weights(rows, height, [rows]), widened))


def _leading_sizes(rewriter: Rewriter, concat: ir.Node) -> tuple[int | str, ...]:
    known = takewhile(bool, map(rewriter.shapes.entries, concat.inputs))
    return tuple(size for part in known for size in part or ())


RULES = (
    Rule(
        "resize-by-products",
        "Cubic Resize of a constant made two MatMuls",
        ("Resize",),
        _resize_by_products,
    ),
)
