"""Computes on this CPU what another machine would. Default options would not do.

- Without VNNI, x86 kernels saturate on full-range weights. A setting makes them use slower ones.
- ONNX Runtime rewrites Q/DQ graphs by its own rules. For another compiler, they run as written.
- Most CPU kernels compute float16 nodes in float32, and so neither round nor overflow.
"""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import onnx_ir as ir
import onnxruntime as ort

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.float16 import (
    FLOAT16,
    FLOAT32,
    HALF_OPS,
    converted,
    float_operands,
    retype,
    typed_copy,
)
from fusewright.optimizer.graph.query import attribute, is_op
from fusewright.optimizer.runtimes.environment import cpu_name
from fusewright.optimizer.runtimes.runtime import Runtime, SessionOptions
from fusewright.optimizer.runtimes.session import Runner, Session

_EXACT_SUMS = {"session.x64quantprecision": "1"}
_AS_WRITTEN = {"session.disable_quant_qdq": "1"}


@dataclass(frozen=True)
class StandIn(Runtime):
    target: str
    as_written: bool
    """Whether Q/DQ graphs are computed in float, node by node."""
    rounds_float16: bool = True
    """If not, the very file is run. If so, a copy of it with explicit rounding."""
    obstacle: str = ""

    is_stand_in = True
    guides_search = False
    has_plain_mode = False

    def describe(self) -> str:
        how = "the graph run as written" if self.as_written else "exact integer arithmetic"
        return (
            f"a stand-in for {self.target}: ONNX Runtime {ort.__version__} on {cpu_name()}, "
            f"with {how}"
        )

    def open(self, path: Path, **how: Unpack[SessionOptions]) -> Runner:
        threads = how.get("threads")
        settings = _EXACT_SUMS | (_AS_WRITTEN if self.as_written else {})
        if not (self.rounds_float16 and holds_float16(path)):
            return Session(path, threads=threads, settings=settings)
        model = ir.load(path.absolute(), "protobuf")
        with tempfile.TemporaryDirectory() as folder:
            rounding = save_model(with_explicit_rounding(model), Path(folder) / "model.onnx")
            return Session(rounding, threads=threads, settings=settings)


def holds_float16(path: Path) -> bool:
    return any(map(_meets_float16, ir.load(path.absolute(), "protobuf").graph))


def as_saved(runtime: Runtime) -> Runtime:
    """The runtime, made to open the very file that it is given."""
    return replace(runtime, rounds_float16=False) if isinstance(runtime, StandIn) else runtime


def _meets_float16(node: ir.Node) -> bool:
    is_cast = is_op(node, "Cast") and attribute(node, "to") == FLOAT16
    return is_cast or bool(float_operands(node, FLOAT16))


def with_explicit_rounding(model: ir.Model) -> ir.Model:
    """Each float16 node computes in float32, and a Cast rounds its result, as on a GPU."""
    model.graph.sort()
    model = typed_copy(model)
    editor = Editor(model)
    for node in [node for node in model.graph if is_op(node, *HALF_OPS)]:
        results = [value for value in node.outputs if value.dtype == FLOAT16 and value.name]
        if results and all(value is None or value.dtype is not None for value in node.inputs):
            for index, value in float_operands(node, FLOAT16).items():
                node.replace_input_with(index, converted(editor, value, node, FLOAT32))
            for result in results:
                retype(editor, result, FLOAT32)
    return model
