"""Verifies our CUDA kernel on the layers of a model that was delivered for TensorRT.

It is evidence only: nothing that is delivered depends on it, so nothing here may fail the job.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import onnx_ir as ir

from fusewright.optimizer import artifacts
from fusewright.optimizer.cuda import nodes
from fusewright.optimizer.cuda.device import DeviceError
from fusewright.optimizer.cuda.gpu import NO_CUPY, Gpu
from fusewright.optimizer.cuda.isolated import IsolatedDevice, OutOfTimeError
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import is_int8_layer
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.verify import NOT_TAKEN, trace_definitions, traces_through
from fusewright.optimizer.process.timing_lock import TIMING_LOCK
from fusewright.optimizer.report.cuda import CudaLayerCheck, CudaVerification, UncheckedLayer
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.search.verified import verification_feeds
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.text import printable, shorten

NO_INT8 = "the delivered model has no Conv, Gemm or MatMul in INT8"
NO_TIME = "the job ran out of time; a larger time_budget_s or deadline would leave it some"
NO_KERNEL = "the kernel covers none of the delivered model's INT8 layers"

_SHARE_OF_BUDGET = 0.2
_LONGEST_REASON = 400


@dataclass(frozen=True)
class _Part:
    job: Job
    file: str | None
    model: ir.Model

    @property
    def int8_layers(self) -> list[str]:
        return [name_of(node) for node in self.model.graph.all_nodes() if is_int8_layer(node)]


def check_cuda_kernel(job: Job, parts: Sequence[tuple[Job, Delivery]]) -> CudaVerification | None:
    if job.options.target != "tensorrt":
        return None
    check = _Check(job)
    try:
        return check.run([_part_of(job, *each) for each in parts])
    except OutOfTimeError:
        return check.ended(NO_TIME)
    except DeviceError as error:
        return check.ended(_reason(str(error)))
    except Exception as error:
        return check.ended(_reason(f"the check failed with {type(error).__name__}: {error}"))


class _Check:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._end_s = job.clock.elapsed_s + _SHARE_OF_BUDGET * job.options.time_budget_s
        self._device: str | None = None
        self._layers: list[CudaLayerCheck] = []
        self._unchecked: dict[tuple[str | None, str], str | None] = {}
        """By part and node. None stands for whatever ends the check early."""

    def run(self, parts: Sequence[_Part]) -> CudaVerification:
        waiting = [(part.file, name) for part in parts for name in part.int8_layers]
        if not waiting:
            return self.ended(NO_INT8)
        if not find_spec("cupy"):
            return self.ended(NO_CUPY)
        self._check_time()
        with IsolatedDevice(self._is_late) as device:
            self._device = device.open(Gpu)
            self._unchecked = dict.fromkeys(waiting)
            self._job.tracker.log(f"Verifying the CUDA kernel on the {self._device}")
            for part in parts:
                if part.int8_layers:
                    self._check_part(part, device)
        return self.ended(None)

    def ended(self, cause: str | None) -> CudaVerification:
        unchecked = [
            UncheckedLayer(
                node=node, part=part, reason=reason or cause or "nothing reads its output"
            )
            for (part, node), reason in self._unchecked.items()
        ]
        not_run = None if self._layers else cause or NO_KERNEL
        return CudaVerification(
            not_run=not_run, device=self._device, layers=self._layers, unchecked=unchecked
        )

    def _check_part(self, part: _Part, device: IsolatedDevice) -> None:
        self._check_time()
        lowering, job = lower(part.model), part.job
        for each in lowering.declined:
            if (part.file, each.node) in self._unchecked:
                self._unchecked[part.file, each.node] = each.reason
        model = lowering.model
        if not (covered := nodes.kernel_nodes(model)):
            return
        feeds = verification_feeds(job, model)
        traces = trace_definitions(model, covered, feeds, job.scratch, job.options.threads)
        for node in covered:
            self._check_time()
            try:
                self._check_node(node, part.file, traces_through(node, model, traces), device)
            except DeclinedError as reason:
                self._unchecked[part.file, name_of(node)] = str(reason)

    def _check_node(
        self, node: ir.Node, part: str | None, traces: Sequence[Outputs], device: IsolatedDevice
    ) -> None:
        if not traces:
            raise DeclinedError(NOT_TAKEN)
        calls = [nodes.call_of(node, trace) for trace in traces]

        def record(problem: str | None, **found: Any) -> None:
            name, op = name_of(node), node.metadata_props[ops.FUSED_OPS_KEY]
            self._unchecked.pop((part, name), None)
            found |= {"output_shape": calls[0].output.shape, "passed": not problem}
            self._layers.append(
                CudaLayerCheck(name=name, part=part, op=op, problem=problem, **found)
            )

        try:
            with TIMING_LOCK.timing():
                trial = device.try_layer(nodes.layer_of(node), calls)
        except DeviceError as error:
            record(_reason(f"the kernel did not finish: {error}"))
            raise DeviceError("an earlier layer's fault ended the check") from error
        record(
            trial.problem,
            sums_exact=trial.sums_exact,
            output_exact=trial.output_exact,
            tile=trial.tile,
            fused_ms=trial.fused_ms,
            unfused_ms=trial.unfused_ms,
        )

    def _is_late(self) -> bool:
        return self._job.clock.must_hurry or self._job.clock.elapsed_s > self._end_s

    def _check_time(self) -> None:
        if self._is_late():
            raise OutOfTimeError


def _part_of(whole: Job, job: Job, delivery: Delivery) -> _Part:
    """An upload that came in INT8 may be delivered as it is. Its fused form has the same layers."""
    delivered = delivery.models[artifacts.MODEL]
    file = job.workload.source.file_name if whole.workload.parts else None
    fused = artifacts.of_part(file, artifacts.FUSED_MODEL) if file else artifacts.FUSED_MODEL
    model = delivered.candidate.model or ir.load(
        delivered.path.with_name(fused).absolute(), "protobuf"
    )
    return _Part(job, file, model)


def _reason(message: str) -> str:
    return shorten(printable(" ".join(message.split())), _LONGEST_REASON).rstrip(".")
