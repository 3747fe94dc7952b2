"""Times single layers: our kernels against the CPU's peak and ONNX Runtime, fused and unfused.

Usage: python benchmarks/kernels.py. It prints Markdown. A time is the best of many runs on one
thread, from the runtime's profile, with the contenders taking turns.
"""

import math
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.bench import FUSED, SUMS, bench_of, fed_inputs
from fusewright.optimizer.native.library import describe_library, library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Algorithms
from fusewright.optimizer.runtimes.session import Feed, Session

ROUNDS = 150
# A shared core has slow spells that outlast one layer's rounds.
PASSES = 4
# The weights of trained layers, at our limit of 64, spread about this far.
WEIGHT_SPREAD = 14
# What the runtime does around a lone layer, and would not do within a network.
BOUNDARY_OPS = ("Transpose", "QuantizeLinear", "DequantizeLinear", ops.QUANTIZE)


@dataclass(frozen=True)
class Layer:
    name: str
    size: int
    """The input's height and width, or a MatMul's rows."""
    weights: tuple[int, ...]
    stride: int = 1
    group: int = 1

    @property
    def is_conv(self) -> bool:
        return len(self.weights) == 4

    @property
    def input_shape(self) -> list[int]:
        channels = self.weights[1] * self.group
        return [1, channels, self.size, self.size] if self.is_conv else [self.size, channels]

    @property
    def multiplies(self) -> int:
        rows = math.ceil(self.size / self.stride) ** 2 if self.is_conv else self.size
        return rows * math.prod(self.weights)


CONV_3X3 = Layer("3x3, 64 to 64, 56 px", 56, (64, 64, 3, 3))
CONV_1X1 = Layer("1x1, 64 to 64, 56 px", 56, (64, 64, 1, 1))
MATMUL = Layer("MatMul, 64 x 768 x 768", 64, (768, 768))
LAYERS = (
    Layer("7x7 stem, 3 to 64, 224 px, stride 2", 224, (64, 3, 7, 7), stride=2),
    CONV_3X3,
    Layer("3x3, 128 to 128, 28 px", 28, (128, 128, 3, 3)),
    Layer("3x3, 256 to 256, 14 px", 14, (256, 256, 3, 3)),
    Layer("3x3, 512 to 512, 7 px", 7, (512, 512, 3, 3)),
    Layer("3x3, 128 to 256, 28 px, stride 2", 28, (256, 128, 3, 3), stride=2),
    CONV_1X1,
    Layer("1x1, 1024 to 256, 14 px", 14, (256, 1024, 1, 1)),
    Layer("1x7, 160 to 160, 17 px", 17, (160, 160, 1, 7)),
    Layer("3x3 depthwise, 96, 56 px", 56, (96, 1, 3, 3), group=96),
    Layer("5x5 depthwise, 240, 14 px", 14, (240, 1, 5, 5), group=240),
    MATMUL,
)
# From `layer` to `result`. `input` serves as the residual.
ENDINGS = {
    "ReLU": "result = Relu(layer)",
    "LeakyReLU": "{pair} result = LeakyRelu<alpha = 0.1>(stored)",
    "Add+ReLU": "{pair} sum = Add(stored, input) result = Relu(sum)",
    "BN+ReLU": "result = Relu(layer)",
}


def qdq_model(layer: Layer, ending: str) -> ir.Model:
    window = ""
    if layer.is_conv:
        pads = [side // 2 for side in layer.weights[2:]] * 2
        window = f"<pads = {pads}, strides = {[layer.stride] * 2}, group = {layer.group}>"
    pair = "q = QuantizeLinear(layer, step, middle) stored = DequantizeLinear(q, step, middle)"
    tail = "y_levels = QuantizeLinear(result, step, low) y = DequantizeLinear(y_levels, step, low)"
    model = ir.from_onnx_text(f"""
        <ir_version: 10, opset_import: ["": 17]>
        g (float{layer.input_shape} x) => (float[{",".join("?" * len(layer.weights))}] y)
        <float step = {{0.05}}, uint8 middle = {{128}}, uint8 low = {{0}}> {{
            x_levels = QuantizeLinear(x, step, middle)
            input = DequantizeLinear(x_levels, step, middle)
            weights = DequantizeLinear<axis = 0>(step, step, step)
            layer = {"Conv" + window if layer.is_conv else "Gemm<transB = 1>"}(input, weights)
            {ending.format(pair=pair)}
            {tail if layer.is_conv else "y = Identity(result)"}
        }}""")
    spread = np.random.default_rng(0).normal(0, WEIGHT_SPREAD, layer.weights)
    channels, editor = layer.weights[0], Editor(model)
    levels = np.clip(spread.round(), -64, 64).astype(np.int8)
    parts = (levels, np.full(channels, 1e-3, np.float32), np.zeros(channels, np.int8))
    for node in model.graph:
        node.name = f"{node.outputs[0].name}.node"
    for index, array in enumerate(parts):
        model.graph.node("weights.node").replace_input_with(
            index, editor.constant(np.asarray(array), "part")
        )
    return model


def best_times(
    models: Mapping[str, tuple[ir.Model, Feed]], folder: Path
) -> dict[str, dict[str, float]]:
    """For each model, the best milliseconds of each node that is no part of the boundary."""
    sessions = {}
    for name, (model, _) in models.items():
        path = save_model(model, folder / name / "model.onnx")
        sessions[name] = Session(
            path, threads=1, ops_library=library_path(), profile_in=path.parent
        )
    for _ in range(ROUNDS):
        for name, session in sessions.items():
            session.run(models[name][1])
    best: dict[str, dict[str, float]] = defaultdict(dict)
    for name, session in sessions.items():
        for call in session.kernel_calls():
            if call.op_type not in BOUNDARY_OPS:
                best[name][call.node] = min(call.milliseconds, best[name].get(call.node, math.inf))
    return best


def feed_of(layer: Layer) -> Feed:
    return {"x": np.random.default_rng(1).standard_normal(layer.input_shape, np.float32)}


def rates_of(layer: Layer, folder: Path) -> dict[str, float]:
    """GMAC/s of each kernel that can run the layer."""
    model = qdq_model(layer, ENDINGS["ReLU"] if layer.is_conv else "result = Identity(layer)")
    variants = {"runtime": model, "direct": lower(model).model}
    if layer.weights[2:] == (3, 3) and layer.stride == layer.group == 1:
        variants["winograd"] = lower(model, algorithms=Algorithms(winograd=["layer.node"])).model
    times = best_times({name: (each, feed_of(layer)) for name, each in variants.items()}, folder)
    return {name: layer.multiplies / sum(ms.values()) / 1e6 for name, ms in times.items()}


def speed_row(layer: Layer, rates: Mapping[str, float], peak: float) -> list[str]:
    ours = max(rates["direct"], rates.get("winograd", 0))
    shown = [f"{rates[n]:.0f}" if n in rates else "" for n in ("runtime", "direct", "winograd")]
    return [layer.name, *shown, f"{ours / peak:.0%}", f"{ours / rates['runtime']:.2f}"]


def fusion_row(layer: Layer, label: str, folder: Path) -> list[str]:
    model = qdq_model(layer, ENDINGS.get(label, "result = Identity(layer)"))
    lowered = lower(model).model
    node = lowered.graph.node("layer.node")
    shape = [1, layer.size, layer.size, layer.weights[1]] if layer.is_conv else layer.input_shape
    feed = dict.fromkeys(
        fed_inputs(node), np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    )
    benches = {"runtime": (model, feed_of(layer)), "fused": (bench_of(node, lowered), feed)}
    if label == "BN+ReLU":
        # Fused, it is a part of the scale. Apart, it is a pass like any other.
        steps = [ops.EpilogueStep("affine", (1.1, 0.3)), ops.EpilogueStep("clip", (0, 255))]
        for attribute in ir.convenience.convert_attributes(ops.step_attributes(steps)):
            node.attributes[attribute.name] = attribute
    times = best_times(benches | {"apart": (bench_of(node, lowered), feed)}, folder)
    fused, runtime = times["fused"][FUSED], sum(times["runtime"].values())
    apart = sum(ms for name, ms in times["apart"].items() if name not in (FUSED, SUMS))
    figures = [f"{fused:.3f}", f"{apart:.3f}", f"{apart / fused:.2f}", f"{runtime / fused:.2f}"]
    return [layer.name, label, *figures]


def build_peak_program(folder: Path) -> Path:
    program, source = folder / "peak", Path(__file__).with_name("peak.cc")
    subprocess.run(["c++", "-O2", "-march=native", source, "-o", program], check=True)
    return program


def print_table(header: list[str], rows: Iterator[list[str]]) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peak_program, peak = build_peak_program(folder), 0.0
        rates: dict[Layer, dict[str, float]] = defaultdict(dict)
        for layer in LAYERS * PASSES:
            for kernel, rate in rates_of(layer, folder).items():
                rates[layer][kernel] = max(rate, rates[layer].get(kernel, 0))
            # The clock varies, so the peak gets as many chances at its best as the kernels do.
            peak = max(peak, float(subprocess.check_output([peak_program])))
        print(f"{describe_library(library_path()).instruction_set}, peak {peak:.0f} GMAC/s")
        header = ["layer", "ONNX Runtime", "direct", "Winograd", "of the peak", "over ONNX Runtime"]
        print_table(header, (speed_row(layer, rates[layer], peak) for layer in LAYERS))
        cases = [(layer, label) for layer in (CONV_3X3, CONV_1X1) for label in ENDINGS]
        print_table(
            ["layer", "with", "fused ms", "unfused ms", "gain", "over ONNX Runtime"],
            (fusion_row(*case, folder) for case in [*cases, (MATMUL, "Dequantize")]),
        )


if __name__ == "__main__":
    main()
