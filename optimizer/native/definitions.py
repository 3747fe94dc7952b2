"""Each native op as an ONNX local function: its definition, and its fallback.

One op needs a body for each list of steps. ONNX Runtime before 1.27 ignores a function's `overload`
and runs one body for all, so each body has a name of its own: a variant of the op's name.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import standard_opset
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.catalogue import op_named
from fusewright.optimizer.native.epilogue_body import epilogue_body
from fusewright.optimizer.native.native_op import Body, NativeOp, Usage

# The first with metadata on nodes. ONNX Runtime reads it from 1.18 on.
_MIN_IR_VERSION = 10


def native_node(
    editor: Editor,
    op_type: str,
    inputs: Sequence[ir.Value],
    name: str,
    attributes: Mapping[str, Any],
    stands_for: str,
) -> ir.Node:
    """A native node that is in no graph yet, with its definition added to the editor's model."""
    model, op = editor.model, op_named(op_type)
    attributes = {"abi": ops.ABI_VERSION, **attributes}
    usage = Usage(attributes, len(inputs), standard_opset(model) or 0)
    variant = _define(model, _definition(op, op_type, usage))
    model.opset_imports[ops.DOMAIN] = ops.DOMAIN_VERSION
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)

    types = output_types(op_type)
    node = editor.node(variant, inputs, name, attributes, outputs=len(types), domain=ops.DOMAIN)
    node.name = name
    for output, dtype in zip(node.outputs, types, strict=True):
        output.type = ir.TensorType(dtype)
    node.metadata_props[ops.FUSED_OPS_KEY] = stands_for
    return node


def output_types(op_type: str) -> list[ir.DataType]:
    return [ops.output_type(op_type), *op_named(op_type).further_outputs.values()]


def _define(model: ir.Model, definition: onnx.FunctionProto) -> str:
    """The name under which the model holds this body. It takes the next free one if it is new."""
    for variant in ops.variants_of(definition.name):
        identifier = (ops.DOMAIN, variant, "")
        if identifier not in model.functions:
            function = ir.serde.deserialize_function(definition)
            function.name = variant
            model.functions[identifier] = function
        if model.functions[identifier].doc_string == definition.doc_string:
            return variant
    raise DeclinedError(
        f"the model has {ops.MAX_VARIANTS} other epilogues for {definition.name}, "
        "which is as many as the library has names for"
    )


def _definition(op: NativeOp, op_type: str, usage: Usage) -> onnx.FunctionProto:
    body = Body(op.body) if isinstance(op.body, str) else op.body(usage)
    inputs, lines = op.inputs, [body.text]
    steps = usage.attributes.get("steps", "").split()
    if "steps" in usage.attributes:
        inputs += ("scale", "bias", "operand")
        lines += epilogue_body(steps, to_float=op_type != op.name)
    signature = (
        f'<domain: "{ops.DOMAIN}", opset_import: ["": {usage.opset}]> {op_type} '
        f"<{', '.join(usage.attributes)}> ({', '.join(inputs[: usage.input_count])}) "
        f"=> ({', '.join(['output', *op.further_outputs])})"
    )
    description = " ".join(filter(None, [op_type, body.trait, *steps]))
    return _parse(signature, "\n".join(lines), description)


@cache
def _parse(signature: str, text: str, description: str) -> onnx.FunctionProto:
    function = onnx.parser.parse_function(f"{signature} {{ {text} }}")
    function.doc_string = description
    return function
