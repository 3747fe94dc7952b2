"""ONNX Runtime's fused float ops, taken apart into the standard ones that they were made from.

    FusedConv(x, w, b, z)                  =  activation(Conv(x, w, b) + z)
    FusedMatMul(a, b)                      =  alpha * MatMul(a, b), either side transposed
    SkipLayerNormalization(x, skip, bias)  =  LayerNormalization(x + bias + skip)
    SimplifiedLayerNormalization(x)        =  x / sqrt(mean(x^2) + eps) * gamma
    EmbedLayerNormalization(ids)           =  LayerNormalization(words + positions + segments)

Left alone: a normalization whose statistics something reads.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.fusion.spelling import Spelling, inputs_of, is_read, runtime_ops
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import attribute, required_input

_LAYERNORM_OPSET = 17
_GELU_OPSET = 20
_DEFAULT_EPSILON = 1e-12
# What each makes of `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": (),
}


def _fused_layer(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, (x, weights, bias, residual) = Spelling(rewriter, node), inputs_of(node, 4)
    activation, numbers = attribute(node, "activation"), attribute(node, "activation_params", ())
    if activation and activation not in _ACTIVATIONS:
        raise DeclinedError(f"its activation {activation} is no standard op")
    own = {name: a for name, a in node.attributes.items() if not name.startswith("activation")}
    operands = filter(None, (x, weights, bias))
    result = spell.plus(spell.layer(node.op_type.removeprefix("Fused"), *operands, **own), residual)
    if activation == "Clip":
        result = spell("Clip", result, *numbers)
    elif activation:
        names = _ACTIVATIONS[activation]
        given = {name: attribute(node, f"activation_{name}") for name in names}
        result = spell(activation, result, **given | dict(zip(names, numbers, strict=False)))
    return spell.finish(result)


def _fused_matmul(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, sides = Spelling(rewriter, node), [required_input(node, index) for index in (0, 1)]
    orders = [_order(rewriter, node, *pair) for pair in zip(sides, "AB", strict=True)]
    left, right = (
        spell("Transpose", side, perm=order) if order else side
        for side, order in zip(sides, orders, strict=True)
    )
    product, alpha = spell.layer("MatMul", left, right), attribute(node, "alpha", 1.0)
    return spell.finish(product if alpha == 1 else spell("Mul", product, alpha))


def _order(rewriter: Rewriter, node: ir.Node, side: ir.Value, letter: str) -> list[int] | None:
    swaps, moves_batch = (attribute(node, f"{name}{letter}", 0) for name in ("trans", "transBatch"))
    rank = rewriter.shapes.rank(side)
    if not (swaps or moves_batch) or rank == 1:
        return None
    if rank is None:
        raise DeclinedError(f"the rank of '{side.name}' is unknown")
    order = [*range(1, rank - 1), 0, rank - 1] if moves_batch else list(range(rank))
    return [*order[:-2], order[-1], order[-2]] if swaps else order


def _gelu(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, x, (_, bias) = Spelling(rewriter, node), required_input(node, 0), inputs_of(node, 2)
    if node.op_type == "QuickGelu":
        alpha = attribute(node, "alpha", 1.702)
        gate = spell("Sigmoid", x if alpha == 1 else spell("Mul", x, alpha))
        return spell.finish(spell("Mul", x, gate))
    rewriter.require_opset(_GELU_OPSET)
    approximate = "tanh" if node.op_type == "FastGelu" else "none"
    return spell.finish(spell("Gelu", spell.plus(x, bias), approximate=approximate))


def _skip_layernorm(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, (_, skip, gamma, beta, bias) = Spelling(rewriter, node), inputs_of(node, 5)
    _check_statistics(node)
    rewriter.require_opset(_LAYERNORM_OPSET)
    total = spell.plus(required_input(node, 0), bias, skip)
    return spell.finish(_layernorm(spell, total, gamma, beta), None, None, total)


def _layernorm(spell: Spelling, x: ir.Value, *parameters: ir.Value | None) -> ir.Value:
    epsilon = attribute(spell.node, "epsilon", _DEFAULT_EPSILON)
    return spell("LayerNormalization", x, *filter(None, parameters), epsilon=epsilon)


def _rmsnorm(rewriter: Rewriter, node: ir.Node) -> bool:
    spell, x, axis = Spelling(rewriter, node), required_input(node, 0), attribute(node, "axis", -1)
    _check_statistics(node)
    if axis != -1 and axis + 1 != rewriter.shapes.rank(x):
        raise DeclinedError("it does not normalize over the last axis")
    if spell.dtype != ir.DataType.FLOAT:
        raise DeclinedError("it computes in another type than it reads")
    if node.op_type.startswith("Skip"):
        (_, skip, gamma, bias), epsilon = inputs_of(node, 4), _DEFAULT_EPSILON
        x = spell.plus(x, bias, skip)
    else:
        gamma, epsilon = node.inputs[1], 1e-5
    axes, attributes = rewriter.editor.reduced_axes([-1], f"{node.name}_axes")
    power = spell("ReduceMean", spell("Pow", x, 2.0), *axes, **attributes)
    root = spell("Sqrt", spell("Add", power, attribute(node, "epsilon", epsilon)))
    return spell.finish(spell("Mul", spell("Div", x, root), gamma), None, None, x)


def _check_statistics(node: ir.Node) -> None:
    if is_read(node, 1, 2):
        raise DeclinedError("its statistics are also needed")


def _embedding(rewriter: Rewriter, node: ir.Node) -> bool:
    return embed(Spelling(rewriter, node), inputs_of(node, 9), lambda _, rows: rows)


def embed(
    spell: Spelling,
    given: list[ir.Value | None],
    restored: Callable[[ir.Value | None, ir.Value | None], ir.Value | None],
) -> bool:
    """`restored(stored, rows)` gives rows of one of the node's constants their real values."""
    ids, segment_ids, words, positions, segments, gamma, beta, mask, position_ids = given
    if is_read(spell.node, 1) and mask is None:
        raise DeclinedError("its count of tokens is read, and it has no mask to count")
    spell.rewriter.require_opset(_LAYERNORM_OPSET)
    if position_ids is None:
        length = spell("Gather", spell("Shape", ids), np.int64(1))
        position_ids = spell("Range", np.int64(0), length, np.int64(1))
    word_rows = restored(words, spell.layer("Gather", words, ids))
    total = spell("Add", word_rows, restored(positions, spell("Gather", positions, position_ids)))
    if segment_ids is not None:
        total = spell("Add", total, restored(segments, spell("Gather", segments, segment_ids)))
    lengths = None
    if is_read(spell.node, 1):
        is_token = spell("Cast", spell("Equal", mask, np.int32(1)), to=ir.DataType.INT32)
        lengths = spell("ReduceSum", is_token, [1], keepdims=0)
    result = _layernorm(spell, total, restored(gamma, gamma), restored(beta, beta))
    return spell.finish(result, lengths, total)


RULES = (
    Rule(
        "raise-fused-layer",
        "FusedConv or FusedGemm made a layer and its activation",
        runtime_ops("FusedConv", "FusedGemm"),
        _fused_layer,
    ),
    Rule(
        "raise-fused-matmul",
        "FusedMatMul made a MatMul",
        runtime_ops("FusedMatMul", "TransposeMatMul"),
        _fused_matmul,
    ),
    Rule(
        "raise-gelu",
        "The runtime's GELU made the standard one",
        runtime_ops("BiasGelu", "FastGelu", "Gelu", "QuickGelu"),
        _gelu,
        _GELU_OPSET,
    ),
    Rule(
        "raise-skip-layernorm",
        "SkipLayerNormalization made Adds and a LayerNormalization",
        runtime_ops("SkipLayerNormalization"),
        _skip_layernorm,
        _LAYERNORM_OPSET,
    ),
    Rule(
        "raise-rmsnorm",
        "The runtime's RMSNorm spelled out",
        ("SimplifiedLayerNormalization", *runtime_ops("SkipSimplifiedLayerNormalization")),
        _rmsnorm,
    ),
    Rule(
        "raise-embedding",
        "EmbedLayerNormalization made Gathers and a LayerNormalization",
        runtime_ops("EmbedLayerNormalization"),
        _embedding,
        _LAYERNORM_OPSET,
    ),
)
