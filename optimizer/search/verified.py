"""A native candidate is delivered only with kernels that were verified on it."""

from dataclasses import replace
from itertools import islice

import onnx_ir as ir

from fusewright.optimizer.fusion.unquantize import stored_as_uploaded
from fusewright.optimizer.job import Job
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.quantization.plan import Kernel, Plan
from fusewright.optimizer.report import NativeVerification
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.native_forms import algorithms_of
from fusewright.optimizer.workload.samples import every_feed_of

_VERIFICATION_SAMPLES = 2


def verification_feeds(job: Job, model: ir.Model | None) -> list[Feed]:
    feeds = list(islice(every_feed_of(job.workload.roles.held_out), _VERIFICATION_SAMPLES))
    if model and ops.has_kernels_in_branches(model):
        feeds += job.workload.timing_feeds  # They hold a call for each common branch.
    return feeds


def with_verified_kernels(
    candidate: Candidate, plan: Plan, builder: Builder
) -> tuple[Candidate | None, NativeVerification]:
    """None where no kernel is left."""
    job = builder.job
    built = build_native(
        builder.before_lowering(plan),
        verification_feeds(job, candidate.model),
        job.scratch,
        job.options.threads,
        plan.nodes_on(Kernel.RUNTIME),
        algorithms_of(plan),
    )
    if not built.is_as_planned:
        if built.model is None:
            return None, built.verification
        candidate = builder.judge(plan, stored_as_uploaded(built.model, job.scratch), native=True)
    return replace(candidate, verification=built.verification), built.verification
