"""Ops that draw random numbers: never folded or merged, and seeded only in copies."""

import onnx_ir as ir

from fusewright.optimizer.graph.query import constant_of, every_node, input_at, is_op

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


def seeded_copy(model: ir.Model, alike: bool = True) -> ir.Model | None:
    """A copy whose fresh sessions all draw the same numbers, or None if the model's own do.

    Seeded `alike`, an op draws the same whatever its place among the others.
    """
    if not _unseeded(model):
        return None
    copy = model.clone()
    for number, node in enumerate(_unseeded(copy), start=1):
        seed = 1 if alike else number
        is_whole = is_op(node, "Dropout")
        node.attributes.add((ir.AttrInt64 if is_whole else ir.AttrFloat32)("seed", seed))
    return copy


def _unseeded(model: ir.Model) -> list[ir.Node]:
    return [node for node in every_node(model) if is_random(node) and "seed" not in node.attributes]
