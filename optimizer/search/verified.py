"""A native contender is delivered only with kernels that were verified on it."""

from dataclasses import replace
from itertools import islice

from optimizer.intake.types import feeds_of
from optimizer.native.build import build_native
from optimizer.quantization.plan import Kernel, Plan
from optimizer.report import NativeVerification
from optimizer.search.contender import Contender
from optimizer.search.workbench import Workbench

_VERIFICATION_SAMPLES = 2


def with_verified_kernels(
    contender: Contender, plan: Plan, bench: Workbench
) -> tuple[Contender | None, NativeVerification]:
    """None where no kernel is left."""
    job = bench.job
    feeds = list(islice(feeds_of(job.roles.held_out), _VERIFICATION_SAMPLES))
    built = build_native(
        bench.quantizer.build(plan.for_native_kernels()),
        feeds,
        job.scratch,
        job.options.threads,
        plan.nodes_on(Kernel.RUNTIME),
        plan.nodes_on(Kernel.WINOGRAD),
    )
    if failed := [check.name for check in built.verification.layers if not check.passed]:
        job.warnings.append(
            f"These native kernels failed verification and are not shipped: {', '.join(failed)}."
        )
        if built.model is None:
            return None, built.verification
        contender = bench.judge(plan, built.model, native=True)
    return replace(contender, verification=built.verification), built.verification
