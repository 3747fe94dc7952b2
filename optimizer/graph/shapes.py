"""Types and shapes that hold for every input, inferred node by node as the graph is rewritten.

Only the model's inputs and constants are believed: the runtime enforces those, but no other
declared shape. Nor does it enforce that two axes of one name are equally long, so each dynamic
axis gets a symbol of its own. Equal symbols therefore prove equal sizes.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import onnx
import onnx_ir as ir

from fusewright.optimizer.graph.query import attribute, constant_of, is_constant, is_op
from fusewright.optimizer.graph.runtime_shapes import runtime_result
from fusewright.optimizer.graph.shape_values import Dim, Dims, reshaped, trace_entries

# Operands that decide a shape (axes, pads, sizes) are short. Weights never reach ONNX's inference.
_MAX_OPERAND_SIZE = 128
_INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
)


class Shapes:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._dims: dict[ir.Value, Dims | None] = {}
        self._entries: dict[ir.Value, Dims | None] = {}
        self._inferred_from: dict[ir.Node, object] = {}
        self._declared_names: dict[str, str | None] = {}
        self._symbols = (f"?{number}" for number in count())
        for value in model.graph.inputs:
            if value.shape is not None and isinstance(value.type, ir.TensorType):
                self._dims[value] = tuple(self._input_dim(dim) for dim in value.shape)

    def dims(self, value: ir.Value | None) -> Dims | None:
        if value is None:
            return None
        if value.const_value is not None and not value.is_graph_input():
            return tuple(value.const_value.shape.numpy())
        return self._dims.get(value)

    def rank(self, value: ir.Value | None) -> int | None:
        dims = self.dims(value)
        return None if dims is None else len(dims)

    def entries(self, value: ir.Value | None) -> Dims | None:
        """The elements of an integer scalar or short vector, where they are sizes or constants."""
        if value is None or not is_constant(value):
            return None if value is None else self._entries.get(value)
        if value.dtype not in (ir.DataType.INT64, ir.DataType.INT32):
            return None
        array = _short_constant(value)
        return None if array is None or array.ndim > 1 else tuple(array.ravel().tolist())

    def infer(self, node: ir.Node) -> None:
        """Update the node's outputs from its inputs, which must be up to date."""
        if is_op(node, "If", "Loop", "Scan"):
            self._infer_control_flow(node)
            return
        facts = [(v, self.dims(v), self._entries.get(v)) for v in node.inputs if v is not None]
        if self._inferred_from.get(node) == facts:
            return
        self._inferred_from[node] = facts
        inferred = self._ask_onnx(node)
        for index, value in enumerate(node.outputs):
            self._record(value, inferred.get(f"out{index}"))
        if is_op(node, "Reshape", "Conv", "ConvTranspose"):
            self._refine(node)
        elif found := runtime_result(node, [self.dims(value) for value in node.inputs]):
            self.assume(node.outputs[0], found)
            floats = (v.type for v in node.inputs if v and v.dtype and v.dtype.is_floating_point())
            node.outputs[0].type = node.outputs[0].type or next(floats, None)
        if node.outputs:
            self._entries[node.outputs[0]] = trace_entries(node, self)

    def assume(self, value: ir.Value, dims: Sequence[Dim | None] | None) -> None:
        """For what inference cannot tell. A size of None gets a symbol of its own."""
        self._dims[value] = (
            None if dims is None else tuple(next(self._symbols) if d is None else d for d in dims)
        )

    def annotate(self) -> None:
        """Write the shapes into the main graph, leaving its inputs and outputs as declared."""
        for node in self._model.graph:
            self.infer(node)
            for value in node.outputs:
                if not value.is_graph_output():
                    value.shape = self._public_shape(value)

    def _public_shape(self, value: ir.Value) -> ir.Shape | None:
        dims = self.dims(value)
        if dims is None:
            return None
        return ir.Shape([d if isinstance(d, int) else self._declared_names.get(d) for d in dims])

    def _input_dim(self, dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int) and dim > 0:
            return dim
        symbol = next(self._symbols)
        self._declared_names[symbol] = None if isinstance(dim, int) else dim.value
        return symbol

    def _ask_onnx(self, node: ir.Node) -> dict[str, onnx.TypeProto]:
        """The output types by position, or nothing for an op that ONNX cannot infer."""
        opsets = self._model.opset_imports
        try:
            schema = onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
            _borrow_missing_types(node, schema)
            inputs = {f"in{i}": value for i, value in enumerate(node.inputs) if value is not None}
            if any(value.type is None for value in inputs.values()):
                return {}
            types = {name: self._type_proto(value) for name, value in inputs.items()}
            data = {
                name: onnx.numpy_helper.from_array(array)
                for name, value in inputs.items()
                if (array := _short_constant(value)) is not None
            }
            imports = [onnx.helper.make_opsetid(*item) for item in opsets.items()]
            return onnx.shape_inference.infer_node_outputs(
                schema, _positional_proto(node), types, data, opset_imports=imports
            )
        except _INFERENCE_ERRORS:
            return {}

    def _type_proto(self, value: ir.Value) -> onnx.TypeProto:
        if isinstance(value.type, ir.TensorType):
            return onnx.helper.make_tensor_type_proto(value.type.dtype, self.dims(value))
        proto = onnx.TypeProto()
        if value.type is not None:
            ir.serde.serialize_type_into(proto, value.type)
        return proto

    def _record(self, value: ir.Value, proto: onnx.TypeProto | None) -> None:
        self._dims[value] = None
        if proto is None or not proto.tensor_type.elem_type:
            return
        if value.type is None:
            value.type = ir.TensorType(ir.DataType(proto.tensor_type.elem_type))
        if proto.tensor_type.HasField("shape"):
            self._dims[value] = tuple(self._dim(dim) for dim in proto.tensor_type.shape.dim)

    def _dim(self, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return dim.dim_param if dim.dim_param.startswith("?") else next(self._symbols)

    def _refine(self, node: ir.Node) -> None:
        """Add what ONNX misses: computed Reshape targets, and the rank that weights imply."""
        output, operand = node.outputs[0], node.inputs[1] if len(node.inputs) > 1 else None
        found: tuple[Dim | None, ...] | None = None
        if is_op(node, "Reshape"):
            if target := self.entries(operand):
                found = reshaped(self.dims(node.inputs[0]), target, attribute(node, "allowzero", 0))
        elif self.dims(output) is None and (weight := self.dims(operand)):
            found = (None, weight[0] if is_op(node, "Conv") else None, *[None] * (len(weight) - 2))
        if found is not None:
            self.assume(output, found)

    def _infer_control_flow(self, node: ir.Node) -> None:
        """Only the types: sizes may differ between branches and between iterations."""
        body = attribute(node, "body", attribute(node, "then_branch"))
        results = body.outputs[1:] if is_op(node, "Loop") else body.outputs
        for value, result in zip(node.outputs, results, strict=False):
            if value.type is None and isinstance(result.type, ir.TensorType):
                value.type = result.type


def _short_constant(value: ir.Value) -> Any:
    tensor = value.const_value
    if tensor is None or tensor.size > _MAX_OPERAND_SIZE or tensor.dtype == ir.DataType.STRING:
        return None
    return constant_of(value)


def _positional_proto(node: ir.Node) -> onnx.NodeProto:
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.input.extend("" if v is None else f"in{i}" for i, v in enumerate(node.inputs))
    proto.output.extend(f"out{i}" if v.name else "" for i, v in enumerate(node.outputs))
    proto.attribute.extend(ir.serde.serialize_attribute(a) for a in node.attributes.values())
    return proto


def _borrow_missing_types(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    """What an unknown op produces has the type of the operands that it must match."""
    if all(value is None or value.type is not None for value in node.inputs):
        return
    typed = [(f.type_str, v) for f, v in zip(schema.inputs, node.inputs, strict=False) if v]
    known = {variable: value.type for variable, value in typed if value.type is not None}
    for variable, value in typed:
        value.type = value.type or known.get(variable)
