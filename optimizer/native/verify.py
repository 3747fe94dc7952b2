"""Checks each native node of a model, on its own weights and on real activations.

The model first runs without the library, so its ops' definitions give every node's inputs and
expected output. Each kernel then runs alone on those, which pins a fault on its node.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.drafts import passing_draft
from fusewright.optimizer.graph.extract import with_outputs
from fusewright.optimizer.graph.query import attribute, name_of
from fusewright.optimizer.measure.traits import is_ordinary
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.bench import (
    FUSED,
    SUMS,
    UNFUSED,
    bench_of,
    fed_inputs,
    fused_outputs,
)
from fusewright.optimizer.native.catalogue import op_named
from fusewright.optimizer.process.parallel import parallel_map
from fusewright.optimizer.report import NativeLayerCheck
from fusewright.optimizer.runtimes.session import (
    Feed,
    KernelCall,
    Outputs,
    RuntimeRefusalError,
    Session,
)

NOT_TAKEN = "no sample that verifies the kernels takes its branch"

_MAX_ERROR_STEPS = 1.0
_FEWEST_TIMED_RUNS, _TIMED_RUNS, _TIMED_S = 3, 7, 0.02
# For ops that add floats in their own order, a step is this share of the output's peak.
_INEXACT_STEP = 1e-4
_INT16_STEP = 1e-2
_ALGORITHM_NAMES = {ops.WINOGRAD: ", Winograd", ops.INT16: ", int16"}


@dataclass(frozen=True)
class Verifier:
    library: Path
    feeds: Sequence[Feed]
    scratch: Path
    threads: int

    def check(self, model: ir.Model) -> list[NativeLayerCheck]:
        """One check for each native node, in the model's order."""
        nodes = ops.native_nodes(model)
        try:
            traces = trace_definitions(model, nodes, self.feeds, self.scratch, self.threads)
        except RuntimeRefusalError as error:
            return [
                _not_run(node, f"its model does not run without the library: {error}")
                for node in nodes
            ]
        check = partial(self._check_alone, model=model, traces=traces)
        # Kernels on several threads would spoil each other's times.
        checks = parallel_map(check, nodes) if self.threads == 1 else list(map(check, nodes))
        del traces, check
        # One kernel that refuses its node stops the whole model, and would get the others blamed.
        return self._check_in_place(model, checks) if all(c.passed for c in checks) else checks

    def _open_profiled(self, model: ir.Model) -> Session:
        """The runtime names a profile after the time, so each needs a folder of its own."""
        folder = Path(mkdtemp(dir=self.scratch))
        with passing_draft(model, self.scratch) as path:
            return Session(path, threads=self.threads, ops_library=self.library, profile_in=folder)

    def _check_alone(
        self, node: ir.Node, model: ir.Model, traces: Sequence[Outputs]
    ) -> NativeLayerCheck:
        op, inputs = op_named(node.op_type), fed_inputs(node)
        if not (traces := traces_through(node, model, traces)):
            return _not_run(node, NOT_TAKEN)
        feeds = [{name: trace[name_of(v)] for name, v in inputs.items()} for trace in traces]
        error, sums_exact, passes_agree = 0.0, True, True
        try:
            session, runs = self._open_profiled(bench_of(node, model)), 1
            deadline = time.monotonic() + _TIMED_S
            while runs < _FEWEST_TIMED_RUNS or (runs < _TIMED_RUNS and time.monotonic() < deadline):
                session.run(feeds[0])
                runs += 1  # The first run that is checked is timed too.
            for feed, trace in zip(feeds, traces, strict=True):
                got = session.run(feed)
                for name, value in fused_outputs(node).items():
                    error = max(error, _error_steps(got[name], trace[name_of(value)], _step(node)))
                if op.exact_sums:
                    sums_exact &= np.array_equal(got[SUMS], op.exact_sums(node, feed["input0"]))
                if op.has_epilogue:
                    passes_agree &= np.array_equal(got[UNFUSED], got[FUSED], equal_nan=True)
        except RuntimeRefusalError as refusal:
            return _not_run(node, f"its kernel refused it: {refusal}")

        times = _best_times(session.kernel_calls(), runs)
        fused_ms = times.pop(FUSED)
        times.pop(SUMS, None)
        problem = _problem(sums_exact, error, passes_agree)
        return NativeLayerCheck(
            name=name_of(node),
            op=node.metadata_props[ops.FUSED_OPS_KEY],
            kernel=_kernel_of(node),
            sums_exact=sums_exact if op.exact_sums else None,
            max_error_steps=error if np.isfinite(error) else None,
            kernel_ran=True,
            fused_ms=fused_ms,
            unfused_ms=sum(times.values()) if op.has_epilogue else None,
            passed=problem is None,
            problem=problem,
        )

    def _check_in_place(
        self, model: ir.Model, checks: list[NativeLayerCheck]
    ) -> list[NativeLayerCheck]:
        """The runtime falls back on a definition in silence, so only its profile shows what ran."""
        problem = "the runtime's profile does not show its kernel"
        try:
            session = self._open_profiled(model)
            for feed in self.feeds if ops.has_kernels_in_branches(model) else self.feeds[:1]:
                session.run(feed)
            ran = {(call.node, call.op_type) for call in session.kernel_calls()}
        except RuntimeRefusalError as error:
            ran, problem = set(), f"its model does not run with the library: {error}"
        failure = {"kernel_ran": False, "passed": False, "problem": problem}
        return [
            check if (check.name, node.op_type) in ran else check.model_copy(update=failure)
            for node, check in zip(ops.native_nodes(model), checks, strict=True)
        ]


def trace_definitions(
    model: ir.Model, nodes: Sequence[ir.Node], feeds: Sequence[Feed], scratch: Path, threads: int
) -> list[Outputs]:
    """For each feed, everything that those native nodes read and write."""
    names = [name_of(x) for node in nodes for x in (*fed_inputs(node).values(), *node.outputs)]
    with passing_draft(with_outputs(model, names), scratch) as path:
        session = Session(path, threads=threads, optimize=False)
    return [session.run(feed) for feed in feeds]


def traces_through(node: ir.Node, model: ir.Model, traces: Sequence[Outputs]) -> Sequence[Outputs]:
    """Those in which it ran. A branch that was not taken shows an empty vector."""
    if node.graph is model.graph:
        return traces
    return [each for each in traces if each[name_of(node.outputs[0])].shape != (0,)]


def _not_run(node: ir.Node, problem: str) -> NativeLayerCheck:
    return NativeLayerCheck(
        name=name_of(node),
        op=node.metadata_props[ops.FUSED_OPS_KEY],
        kernel=_kernel_of(node),
        sums_exact=None,
        max_error_steps=None,
        kernel_ran=False,
        fused_ms=None,
        unfused_ms=None,
        passed=False,
        problem=problem,
    )


def _kernel_of(node: ir.Node) -> str:
    return ops.base_op(node) + _ALGORITHM_NAMES.get(attribute(node, "algorithm"), "")


def _step(node: ir.Node) -> float:
    if op_named(node.op_type).is_exact:
        return 0
    return _INT16_STEP if attribute(node, "algorithm") == ops.INT16 else _INEXACT_STEP


def _problem(sums_exact: bool, error: float, passes_agree: bool) -> str | None:
    if not sums_exact:
        return "its integer sums differ from the exact reference"
    if error > _MAX_ERROR_STEPS:
        return f"its output is {error:.3g} steps from the op's definition"
    if not passes_agree:
        return "its fused output differs from the same steps run one by one"
    return None


def _error_steps(got: NDArray[Any], expected: NDArray[Any], share_of_peak: float) -> float:
    """A float output's step is that share of its peak, or float32's own if that is larger."""
    if got.shape != expected.shape:
        return np.inf
    differs = (got != expected) & ~(np.isnan(got) & np.isnan(expected))
    error = np.abs(got[differs].astype(np.float64) - expected[differs])
    if got.dtype == np.float32:
        peak = np.abs(expected[is_ordinary(expected)]).max(initial=0)
        error /= np.maximum(np.spacing(np.abs(expected[differs])), share_of_peak * peak)
    largest = float(error.max(initial=0))
    return np.inf if np.isnan(largest) else largest


def _best_times(calls: Sequence[KernelCall], runs: int) -> dict[str, float]:
    """Of the timed runs, which come first. Other work on the host can only add to a time."""
    times = defaultdict(list)
    for call in calls:
        times[call.node].append(call.milliseconds)
    return {node: min(values[:runs]) for node, values in times.items()}
