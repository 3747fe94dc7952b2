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
from fusewright.optimizer.native.bodies.epilogue import epilogue_body
from fusewright.optimizer.native.bodies.images import IMAGE_BODIES
from fusewright.optimizer.native.bodies.layers import LAYER_INPUTS, layer_body
from fusewright.optimizer.native.bodies.transformer import LAYER_NORM_BODY, attention_body

# The first with metadata on nodes. ONNX Runtime reads it from 1.18 on.
_MIN_IR_VERSION = 10
_TRANSPOSED, _MASKED = "transposed", "masked"


def native_node(
    editor: Editor,
    op_type: str,
    inputs: Sequence[ir.Value],
    name: str,
    attributes: Mapping[str, Any],
    stands_for: str,
) -> ir.Node:
    """A native node that is in no graph yet, with its definition added to the editor's model."""
    model = editor.model
    attributes = {"abi": ops.ABI_VERSION, **attributes}
    traits = (_TRANSPOSED,) if attributes.get("transposed") else ()
    if op_type.startswith(ops.ATTENTION) and len(inputs) > 3:
        traits = (_MASKED,)
    steps = tuple(attributes.get("steps", "").split())
    definition = _definition(op_type, traits, steps, tuple(attributes), standard_opset(model))
    variant = _define(model, definition)
    model.opset_imports[ops.DOMAIN] = ops.DOMAIN_VERSION
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)

    node = editor.node(variant, inputs, name, attributes, domain=ops.DOMAIN)
    node.name = name
    node.outputs[0].type = ir.TensorType(ops.output_type(op_type))
    node.metadata_props[ops.FUSED_OPS_KEY] = stands_for
    return node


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


@cache
def _definition(
    op_type: str,
    traits: tuple[str, ...],
    steps: tuple[str, ...],
    attributes: tuple[str, ...],
    opset: int,
) -> onnx.FunctionProto:
    op = op_type.removesuffix(ops.TO_FLOAT)
    if op in IMAGE_BODIES:
        inputs, body = "input", IMAGE_BODIES[op]
    elif op == ops.LAYER_NORM:
        inputs, body = "input, scale, bias", LAYER_NORM_BODY
    elif op == ops.ATTENTION:
        inputs = "queries, keys, values" + (", mask" if _MASKED in traits else "")
        body = attention_body(_MASKED in traits)
    else:
        has_operand = any(step in ops.OPERAND_STEPS for step in steps)
        inputs = f"{LAYER_INPUTS[op]}, scale, bias" + (", operand" if has_operand else "")
        sums = layer_body(op, _TRANSPOSED in traits, opset)
        body = "\n".join([sums, *epilogue_body(steps, to_float=op != op_type)])
    function = onnx.parser.parse_function(
        f'<domain: "{ops.DOMAIN}", opset_import: ["": {opset}]>'
        f"{op_type} <{', '.join(attributes)}> ({inputs}) => (output) {{ {body} }}"
    )
    function.doc_string = " ".join((op_type, *traits, *steps))
    return function
