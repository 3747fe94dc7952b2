"""TensorRT's explicit quantization: symmetric Q/DQ pairs, placed so that its layers fuse."""

import shlex
from collections.abc import Sequence

import onnx_ir as ir

from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.qdq import level_type
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    has_outputs_first,
    is_constant,
    is_op,
    made_by,
)
from fusewright.optimizer.quantization.rounding import WIDE
from fusewright.optimizer.quantization.rules import Activations, PairLayout, Rules
from fusewright.optimizer.runtimes.gpu import find_gpu, gpu_obstacle
from fusewright.optimizer.runtimes.providers import allows_tf32
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.shape_profile import FreeInputs, spelled
from fusewright.optimizer.targets import checks
from fusewright.optimizer.targets.target import Originals, Target

_QDQ = ("QuantizeLinear", "DequantizeLinear")
_UNSIGNED = (ir.DataType.UINT4, ir.DataType.UINT8, ir.DataType.UINT16)
_INT4_BLOCK = 64
# Other domains may be the user's plugins, but ONNX Runtime loads none of those.
_FOREIGN_DOMAINS = ("ai.onnx.ml", "com.microsoft")


def _known_ops(node: ir.Node) -> str | None:
    if node.domain in _FOREIGN_DOMAINS:
        return f"is a {node.op_type} of {node.domain}, which is no standard op"
    values = (*node.inputs, *node.outputs)
    has_text = any(value is not None and value.dtype == ir.DataType.STRING for value in values)
    return "handles strings" if has_text else None


def _symmetric(node: ir.Node) -> str | None:
    if is_op(node, *_QDQ) and level_type(node) in _UNSIGNED:
        return "has unsigned levels"
    if is_op(node, *_QDQ) and checks.has_zero_point(node):
        return "has a zero point other than 0"
    return None


def _scales_by_tensor_and_output_channel(node: ir.Node) -> str | None:
    if is_op(node, "QuantizeLinear") and not is_constant(node.inputs[0]):
        return None if _has_one_scale(node) else "has more than one scale"
    if checks.has_int8_operands(node) and (weights := checks.dequantizer(node, 1)):
        axis = 0 if has_outputs_first(node) else 1
        if attribute(weights, "axis", 1) != axis and not _has_one_scale(weights):
            return "has weights that are not scaled by output channel"
    return None


def _has_one_scale(node: ir.Node) -> bool:
    scale = constant_of(node.inputs[1])
    return scale is not None and scale.size == 1


def _int4_in_blocks(node: ir.Node) -> str | None:
    is_int4 = is_op(node, "DequantizeLinear") and level_type(node) == ir.DataType.INT4
    if is_int4 and attribute(node, "block_size") != _INT4_BLOCK:
        return f"has INT4 weights that are not in blocks of {_INT4_BLOCK}"
    return None


def _concats_copy(node: ir.Node) -> str | None:
    parts = [made_by(value, "DequantizeLinear") for value in node.inputs]
    if not is_op(node, "Concat") or None in parts:
        return None
    ends = [*parts, *node.outputs[0].consumers()]
    if not all(is_op(end, *_QDQ) for end in ends) or node.outputs[0].is_graph_output():
        return None
    scales = (constant_of(end.inputs[1]) for end in ends if end is not None)
    distinct = {scale.tobytes() for scale in scales if scale is not None}
    return "joins tensors of different scales" if len(distinct) > 1 else None


def trtexec_line(model: ir.Model, feeds: Sequence[Feed], file: str = artifacts.MODEL) -> str:
    """Strong typing makes the builder keep each tensor's precision, as it was judged."""
    engine = f"{file.removesuffix('.onnx')}.engine"
    words = ["trtexec", f"--onnx={file}", f"--saveEngine={engine}", "--stronglyTyped"]
    profile = FreeInputs(model).profile(feeds)
    bounds = spelled({f"'{name}'" if ":" in name else name: x for name, x in profile.items()})
    words += (f"--{bound}Shapes={shapes}" for bound, shapes in bounds.items())
    return shlex.join(words if allows_tf32() else [*words, "--noTF32"])


def _engine_script(originals: Originals) -> str:
    lines = (trtexec_line(model, feeds, file) for file, (model, feeds) in originals.items())
    return (
        "#!/bin/sh\n"
        "# Builds each engine with TensorRT 10 or later, and times it. An engine takes only the\n"
        "# shapes that it was built for: widen any --minShapes and --maxShapes to your inputs.\n"
        'cd "$(dirname "$0")" || exit\n'
    ) + "".join(f'{line} "$@" || exit\n' for line in lines)


TARGET = Target(
    name="tensorrt",
    rules=Rules(
        activations=Activations.SYMMETRIC_INT8,
        weights=WIDE,
        layout=PairLayout.AT_INPUTS,
        dynamic_scales=False,
        int4_blocks=(_INT4_BLOCK,),
        int4_by_channel=False,
        integer_tables=False,
        runtime_ops=False,
    ),
    requirements=(_known_ops, _symmetric, checks.float_biases, checks.no_integer_ops),
    conventions=(
        checks.weights_within(WIDE.limit),
        _scales_by_tensor_and_output_channel,
        checks.residuals_fuse,
        _concats_copy,
        _int4_in_blocks,
    ),
    find_runtime=find_gpu,
    needs="an NVIDIA GPU, and onnxruntime-gpu with its TensorRT or CUDA provider",
    scripts={artifacts.ENGINE_SCRIPT: _engine_script},
    find_obstacle=gpu_obstacle,
    builds_engines=True,
)
