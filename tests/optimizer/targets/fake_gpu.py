"""ONNX Runtime's GPU providers, imitated on the CPU by the rules in the TensorRT provider's source.

- The graph is cut at the ops that TensorRT lacks. Each axis of a piece's inputs then needs a size
  or a name.
- A profile must name every dynamic input and shape tensor of every piece, and admits no other call.
- Without a profile, a piece is built again for each call outside the range so far, and is tuned
  for the largest.
- A cached engine is found by the file's name, and only if the profile names just its own inputs.
- Results are rounded as TF32 rounds, unless NVIDIA_TF32_OVERRIDE is 0.
"""

import json
import os
import threading
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
UNSUPPORTED = {"Compress", "Det", "Unique"}
SHAPE_OPERANDS = {"Reshape": 1, "Expand": 1, "Slice": 1, "Tile": 1, "Range": 0}
ARENA_IS_FULL = "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer"
RealSession = ort.InferenceSession


@dataclass
class FakeGpu:
    starting: tuple = (TENSORRT, CUDA)
    running: tuple = ()
    """The providers that a profile names for the nodes, in turn."""
    complaint: str = ""
    """What the runtime logs of a provider that does not start."""
    fails: object = lambda session, stage: None
    """Gives the message of an error to raise while a session is at "open" or "run"."""
    opened: list = field(default_factory=list)
    """The providers and the optimization level of each session that asked for the GPU."""
    builds: list = field(default_factory=list)
    """By input: the least, the tuned and the largest sizes or values."""

    def install(self, monkeypatch):
        def session(path, options=None, providers=(CPU,), **rest):
            asked = dict((each, {}) if isinstance(each, str) else each for each in providers)
            if len(asked) == 1:
                return RealSession(path, options, providers=[CPU], **rest)
            self.opened.append((asked, options.graph_optimization_level))
            return _Session(self, Path(path), options, asked)

        monkeypatch.setattr(ort, "InferenceSession", session)
        monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
        monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
        return self


class _Session(RealSession):
    def __init__(self, gpu, path, options, asked):
        self.gpu, self.asked, self.pieces, self.lock = gpu, asked, [], threading.Lock()
        super().__init__(path, options, providers=[CPU])
        if set(asked) - set(self.get_providers()):
            os.write(2, gpu.complaint.encode())
            return
        self._maybe_fail("open")
        if TENSORRT in asked:
            self._compile(path, asked[TENSORRT])

    def _maybe_fail(self, stage):
        if message := self.gpu.fails(self, stage):
            raise RuntimeError(message)

    def _compile(self, path, options):
        model = onnx.load(path)
        graph = onnx.shape_inference.infer_shapes(model).graph
        types = dict(_types_in(graph))
        constants = {each.name for body in _graphs(graph) for each in body.initializer}
        groups = [*_groups(graph)]
        is_cut = any(node.op_type in UNSUPPORTED for body in _graphs(graph) for node in body.node)
        for number, nodes in enumerate(groups):
            name = f"{path.name}_{number}"
            piece = _Piece(self.gpu, name, nodes, types, constants, options)
            if is_cut:
                piece.check_shapes()
            self.pieces.append(piece)
        for piece in self.pieces:
            piece.compile()
        # Calls are checked only against the pieces of the main graph.
        produced = {name for node in model.graph.node for name in node.output}
        self.inner = sorted({name for piece in self.pieces for name in piece.free} & produced)
        if self.inner:
            shown = set(self.inner) - {each.name for each in model.graph.output}
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown)
            self.inside = RealSession(model.SerializeToString(), providers=[CPU])

    def run(self, names, feed, run_options=None):
        self._maybe_fail("run")
        if self.pieces:
            inner = self.inside.run(self.inner, feed) if self.inner else ()
            tensors = {**feed, **dict(zip(self.inner, inner, strict=True))}
            with self.lock:
                for piece in self.pieces:
                    piece.admit(tensors)
        results = super().run(names, feed, run_options)
        return results if os.getenv("NVIDIA_TF32_OVERRIDE") == "0" else [*map(_tf32, results)]

    def end_profiling(self):
        path = Path(super().end_profiling())
        events = [each for each in json.loads(path.read_text()) if each["cat"] == "Node"]
        takers = self.gpu.running or self.get_providers()[:1]
        for index, event in enumerate(events):
            event["args"]["provider"] = takers[index % len(takers)]
        path.write_text(json.dumps(events))
        return str(path)

    def get_providers(self):
        return [name for name in self.asked if name in (*self.gpu.starting, CPU)]


class _Piece:
    def __init__(self, gpu, name, nodes, types, constants, options):
        self.gpu, self.types = gpu, types
        nodes = [*_with_bodies(nodes)]
        given = {each.name for node in nodes for body in _bodies(node) for each in body.input}
        made = {name for node in nodes for name in node.output} | constants | given | {""}
        self.inputs = [*dict.fromkeys(x for node in nodes for x in node.input if x not in made)]
        self.shape_tensors = {*filter(self._is_short, _shape_tensors(nodes) & {*self.inputs})}
        self.free = [x for x in self.inputs if x in self.shape_tensors or self._is_dynamic(x)]
        folder = options.get("trt_engine_cache_enable") and options["trt_engine_cache_path"]
        self.file = folder and Path(folder, f"{name}.engine")
        bounds = [_parsed(options.get(f"trt_profile_{x}_shapes")) for x in ("min", "opt", "max")]
        self.profile = {name: [each[name] for each in bounds] for name in bounds[0]}
        self.ranges = None

    def _dims(self, name):
        tensor = self.types[name].tensor_type if name in self.types else None
        return tensor.shape.dim if tensor is not None and tensor.HasField("shape") else None

    def _is_dynamic(self, name):
        dims = self._dims(name)
        return dims is None or not all(dim.HasField("dim_value") for dim in dims)

    def _is_short(self, name):
        is_vector = not self._is_dynamic(name) and len(self._dims(name)) <= 1
        return is_vector and self.types[name].tensor_type.elem_type == onnx.TensorProto.INT64

    def check_shapes(self):
        for name in self.inputs:
            dims = self._dims(name)
            # ONNX's inference makes up such names, and the runtime's does not.
            if dims is None or any(
                not dim.WhichOneof("value") or dim.dim_param.startswith("unk__") for dim in dims
            ):
                raise RuntimeError(f"TensorRT input: {name} has no shape specified. Please run")

    def compile(self):
        if self.profile and (missing := [name for name in self.free if name not in self.profile]):
            raise RuntimeError(
                f"Following input(s) has no associated shape profiles provided: {','.join(missing)}"
            )
        self.ranges = json.loads(self.file.read_text()) if self._is_cached() else None
        if self.profile and self.ranges != self.profile:
            own = {name: self.profile[name] for name in self.inputs if name in self.profile}
            self._check_profile(own)
            self._build(own)
        elif not self.free and self.ranges is None:
            self._build({})

    def _is_cached(self):
        return self.file and self.file.exists()

    def _check_profile(self, ranges):
        """Axes of one name must be equal in the tuned shapes, and in the largest."""
        sizes = {}
        for name in set(self.free) - self.shape_tensors:
            points = np.array(ranges[name])
            dims = self._dims(name) or ()
            is_valid = (np.diff(points, axis=0) >= 0).all() and len(dims) in (0, points.shape[1])
            for dim, size in zip(dims, points.T.tolist(), strict=False):
                is_valid &= (
                    not dim.dim_param or sizes.setdefault(dim.dim_param, size)[1:] == size[1:]
                )
            if not is_valid:
                raise RuntimeError(
                    "TensorRT EP failed to create engine from network for fused node"
                )

    def _build(self, ranges):
        self.ranges = ranges
        self.gpu.builds.append(ranges)
        if self.file:
            self.file.write_text(json.dumps(ranges))

    def admit(self, tensors):
        if not all(name in tensors for name in self.free):
            return
        ranges = dict(self.ranges or {})
        for name in self.free:
            is_shape = name in self.shape_tensors
            seen = np.ravel(tensors[name]) if is_shape else np.array(tensors[name].shape)
            least, tuned, most = ranges.get(name, [seen] * 3)
            points = [np.minimum(least, seen), np.where(seen > most, seen, tuned)]
            ranges[name] = np.array([*points, np.maximum(most, seen)]).tolist()
        if ranges != self.ranges and self.profile:
            raise RuntimeError(
                "TensorRT EP failed to call nvinfer1::IExecutionContext::setInputShape() for input"
            )
        if ranges != self.ranges:
            self._build(ranges)


def _parsed(text):
    pairs = (each.split(":")[:2] for each in text.split(",")) if text else ()
    return {name: [int(size) for size in sizes.split("x")] for name, sizes in pairs}


def _bodies(node):
    return [each.g for each in node.attribute if each.HasField("g")]


def _graphs(graph):
    yield graph
    for node in graph.node:
        for body in _bodies(node):
            yield from _graphs(body)


def _with_bodies(nodes):
    for node in nodes:
        for body in _bodies(node):
            yield from _with_bodies(body.node)
        yield node


def _types_in(graph):
    for body in _graphs(graph):
        yield from ((x.name, x.type) for x in (*body.input, *body.value_info, *body.output))


def _groups(graph):
    def is_taken(node):
        return not any(each.op_type in UNSUPPORTED for each in _with_bodies([node]))

    for taken, nodes in groupby(graph.node, is_taken):
        if taken:
            yield list(nodes)
        else:
            yield from (x for node in nodes for body in _bodies(node) for x in _groups(body))


def _shape_tensors(nodes):
    found = set()
    for node in reversed(nodes):
        if node.op_type in SHAPE_OPERANDS:
            found.update(node.input[SHAPE_OPERANDS[node.op_type] :])
        if node.op_type != "Shape" and found & {*node.output}:
            found.update(node.input)
    return found


def _tf32(array):
    if getattr(array, "dtype", None) != np.float32:
        return array
    return (array.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
