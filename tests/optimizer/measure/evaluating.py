"""An evaluator for a small model, as a job would make it."""

import onnx_ir as ir

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.measure.evaluator import Asked, Evaluator
from fusewright.optimizer.measure.inner_tensors import find_inner_tensors
from fusewright.optimizer.workload.roles import Roles
from fusewright.optimizer.workload.samples import Sample
from fusewright.optimizer.workload.states import study_inputs
from fusewright.optimizer.workload.workload import Workload


def source_and_samples(model, feeds, folder):
    source = load_model(save_model(model, folder / "source.onnx"), folder, None)
    feeds = [feed if isinstance(feed, dict) else {"x": feed} for feed in feeds]
    return source, [Sample(f"row {n}", lambda feed=feed: feed) for n, feed in enumerate(feeds)]


def evaluator_of(model, feeds, folder, task="generic"):
    ir.passes.common.ShapeInferencePass()(model)
    source, samples = source_and_samples(model, feeds, folder)
    workload = Workload(source, task, Roles([], [], samples), study_inputs(source, samples), {})
    return Evaluator(
        workload, model, find_inner_tensors(model), samples, Asked(), folder / "evaluator"
    )


def fidelity_of(candidate, original, feeds, folder, task="generic"):
    evaluator = evaluator_of(original, feeds, folder, task)
    return evaluator.evaluate(save_model(candidate, folder / "candidate.onnx"), candidate).fidelity
