"""Fuses a small model, and checks the result apart from fusion's own check."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.fusion.fuse import Fused, fuse
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.workload.model import SourceModel
from tests.graphs import normal, op_types


@dataclass
class Outcome:
    source: SourceModel
    fused: Fused

    @property
    def ops(self):
        return " ".join(op_types(self.fused.lossless))

    @property
    def shared_ops(self):
        return " ".join(op_types(self.fused.model))

    @property
    def left_out(self):
        return {f.rule: f.left_out for f in self.fused.fusions if f.left_out}

    def fired(self, rule):
        return [node for f in self.fused.fusions if f.rule == rule for node in f.fired]

    def declined(self, rule):
        return "; ".join(d.reason for f in self.fused.fusions if f.rule == rule for d in f.declined)


def source_at(path, outputs=None):
    model = ir.load(path)
    kept = outputs or tuple(value.name for value in model.graph.outputs)
    return SourceModel(path.name, path, path.stat().st_size, model, (), kept)


def feed_for(model, seed, dynamic_size):
    rng = np.random.default_rng(seed)
    feed = {}
    for value in model.graph.inputs:
        if not value.is_initializer():
            shape = [d if isinstance(d, int) and d > 0 else dynamic_size for d in value.shape]
            floats = value.dtype.is_floating_point()
            numbers = rng.normal(size=shape) if floats else rng.integers(0, 100, shape)
            numbers = numbers % 2 if value.dtype == ir.DataType.BOOL else numbers
            feed[value.name] = np.asarray(numbers).astype(value.dtype.numpy())
    return feed


def never_faster(candidate, incumbent):
    return False


def always_faster(candidate, incumbent):
    return True


def fuse_file(path, *, feeds=None, outputs=None, is_faster=never_faster, tunes=False):
    source = source_at(path, outputs)
    feeds = feeds or [feed_for(source.model, seed, dynamic_size=2) for seed in (0, 1)]
    return Outcome(source, fuse(source, feeds, path.parent, is_faster, tunes=tunes))


def fuse_model(model, folder, **options):
    return fuse_file(save_model(model, folder / "original.onnx"), **options)


def assert_same_answers(outcome, folder, tolerance=1e-5, feed=None):
    """On inputs that fusion did not see, and at other sizes."""
    fused = outcome.fused
    onnx.checker.check_model(fused.lossless_path, full_check=True)
    for model in (fused.model, fused.lossless):
        names = [node.name for node in model.graph.all_nodes()]
        assert all(names) and len(set(names)) == len(names)
    feed = feed or feed_for(fused.model, seed=7, dynamic_size=3)
    expected = Session(folder / "original.onnx", threads=1, optimize=False).run(feed)
    for name, found in Session(fused.lossless_path, threads=1).run(feed).items():
        wanted = expected[name].astype(np.float64)
        assert (found.dtype, found.shape) == (expected[name].dtype, wanted.shape)
        peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * peak)


def statistics(channels, seed=0):
    """The inputs of a BatchNorm, under the names `BATCHNORM` uses."""
    gamma, beta, mean, spread = normal(4, channels, seed=seed)
    return {"gamma": gamma, "beta": beta, "mean": mean, "var": 0.5 + spread**2}


RUNTIME = {"com.microsoft": 1}
BATCHNORM = "gamma, beta, mean, var"
