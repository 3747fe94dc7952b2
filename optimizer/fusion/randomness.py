"""Ops that draw random numbers: never folded or merged, and seeded only for the check."""

import onnx_ir as ir

from optimizer.graph.query import constant_of, every_node, input_at, is_op

_RANDOM_OPS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def is_random(node: ir.Node) -> bool:
    if is_op(node, "Dropout") and input_at(node, 2) is not None:
        training = constant_of(node.inputs[2])
        return training is None or bool(training.any())
    return is_op(node, *_RANDOM_OPS)


def seeded_copy(model: ir.Model) -> ir.Model | None:
    """A copy whose fresh sessions all draw the same numbers, or None if the model's own do."""
    if not _unseeded(model):
        return None
    copy = model.clone()
    for node in _unseeded(copy):
        seed = ir.AttrInt64("seed", 1) if is_op(node, "Dropout") else ir.AttrFloat32("seed", 1.0)
        node.attributes.add(seed)
    return copy


def _unseeded(model: ir.Model) -> list[ir.Node]:
    return [node for node in every_node(model) if is_random(node) and "seed" not in node.attributes]
