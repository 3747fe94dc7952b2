"""A small model, calibrated on random samples, with shortcuts to quantize and run it."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.quantization.plan import STATIC, Plan, Recovery
from fusewright.optimizer.quantization.prepare import with_float32_weights
from fusewright.optimizer.quantization.quantizer import Quantizer, calibrate
from fusewright.optimizer.quantization.rules import PORTABLE
from fusewright.optimizer.quantization.tied import untied
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal


def stored_bytes(model):
    return sum(v.const_value.nbytes for g in model.graphs() for v in g.initializers.values())


class Calibrated:
    """Each node is named after its first output."""

    def __init__(self, model, folder, shape=lambda array: array, rules=PORTABLE):
        for node in model.graph.all_nodes():
            node.name = f"{next(v.name for v in node.outputs if v.name)}.node"
        ir.passes.common.ShapeInferencePass()(model)
        self.folder = folder
        self.original = model
        self.feeds = [
            {
                value.name: shape(normal(*value.shape, seed=seed)).astype(value.dtype.numpy())
                for value in model.graph.inputs
            }
            for seed in range(24)
        ]
        self.model = untied(with_float32_weights(model, folder))
        statistics = calibrate(self.model, self.feeds[:16], 16, folder)
        self.quantizer = Quantizer(
            self.model, statistics, lambda: self.feeds[:16], folder, rules=rules
        )

    def plan(self, forms=None, float_nodes=(), **recovery):
        steps = Recovery(**recovery)
        chosen = {f"{name}.node": form for name, form in (forms or {}).items()}
        return Plan(
            recovery=steps,
            layers=dict.fromkeys(self.quantizer.layers, STATIC) | chosen,
            float_nodes=[f"{name}.node" for name in float_nodes],
            tensors=self.quantizer.ranges("minmax", steps.equalization),
        )

    def build(self, *args, **kwargs):
        model = self.quantizer.build(self.plan(*args, **kwargs))
        onnx.checker.check_model(ir.to_proto(model), full_check=True)
        return model

    def outputs(self, model, runtime=CPU, **options):
        """Each output on the samples that calibration has not seen."""
        session = runtime.open(save_model(model, self.folder / "run.onnx"), threads=1, **options)
        results = [session.run(feed) for feed in self.feeds[16:]]
        return {name: np.stack([result[name] for result in results]) for name in results[0]}

    def sqnr(self, model, runtime=CPU):
        want, got = self.outputs(self.original, optimize=False), self.outputs(model, runtime)
        assert {n: a.dtype for n, a in got.items()} == {n: a.dtype for n, a in want.items()}
        ratios = [
            np.square(w - w.mean(axis=0)).sum() / max(np.square(got[name] - w).sum(), 1e-30)
            for name, w in ((name, array.astype(np.float64)) for name, array in want.items())
        ]
        return 10 * np.log10(min(ratios))

    def kernels(self, model):
        """What ONNX Runtime really runs."""
        path = save_model(model, self.folder / "profiled.onnx")
        session = Session(path, threads=1, profile_in=self.folder)
        session.run(self.feeds[0])
        return Counter(call.op_type for call in session.kernel_calls())
