"""A native candidate is delivered only with kernels that were verified on it."""

from dataclasses import replace
from itertools import islice

from fusewright.optimizer.fusion.unquantize import stored_as_uploaded
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.quantization.plan import Kernel, Plan
from fusewright.optimizer.report import NativeVerification
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.native_forms import algorithms_of
from fusewright.optimizer.workload.samples import every_feed_of

_VERIFICATION_SAMPLES = 2


def with_verified_kernels(
    candidate: Candidate, plan: Plan, builder: Builder
) -> tuple[Candidate | None, NativeVerification]:
    """None where no kernel is left."""
    job = builder.job
    feeds = list(islice(every_feed_of(job.workload.roles.held_out), _VERIFICATION_SAMPLES))
    if candidate.model and ops.has_kernels_in_branches(candidate.model):
        feeds += job.workload.timing_feeds  # They hold a call for each common branch.
    built = build_native(
        builder.before_lowering(plan),
        feeds,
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
