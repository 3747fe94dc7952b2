"""Builds the native model: only kernels that were verified on this very model are shipped."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx_ir as ir

from fusewright.optimizer.native.library import describe_library, library_path
from fusewright.optimizer.native.lower import RULED_OUT, lower
from fusewright.optimizer.native.native_op import ALL_DIRECT, Algorithms
from fusewright.optimizer.native.verify import NOT_TAKEN, Verifier
from fusewright.optimizer.report import Declined, NativeLayerCheck, NativeVerification
from fusewright.optimizer.runtimes.session import Feed


@dataclass(frozen=True)
class NativeBuild:
    model: ir.Model | None
    """None where no layer was lowered."""
    verification: NativeVerification
    is_as_planned: bool
    """No kernel had to be left out."""


def build_native(
    model: ir.Model,
    feeds: Sequence[Feed],
    scratch: Path,
    threads: int,
    slower: Collection[str] = (),
    algorithms: Algorithms = ALL_DIRECT,
) -> NativeBuild:
    """Lower a model, verify each kernel on `feeds`, and lower again without the failures.

    `slower` names the nodes to leave to the runtime.
    """
    if not feeds:
        raise ValueError("Native kernels are verified on real activations: give at least one feed")
    path = library_path()
    library = describe_library(path)
    failed: dict[str, NativeLayerCheck] = {}
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        verifier = Verifier(path, feeds, Path(folder), threads)
        # Leaving a layer out changes what its neighbours fuse, so all are checked again.
        while True:
            lowering = lower(model, {*slower, *failed}, algorithms)
            checks = verifier.check(lowering.model) if lowering.layers else []
            failures = {check.name: check for check in checks if not check.passed}
            if not failures:
                break
            if failures.keys() <= failed.keys():
                raise RuntimeError(f"Lowering did not leave out {', '.join(failures)}")
            failed |= failures

    faulty = [check for check in failed.values() if check.problem != NOT_TAKEN]
    reasons = dict.fromkeys(slower, "ONNX Runtime's own kernel measured faster")
    reasons |= dict.fromkeys(failed, NOT_TAKEN)
    reasons |= {check.name: f"it failed verification: {check.problem}" for check in faulty}
    declined = [
        Declined(node=item.node, reason=reasons[item.node]) if item.reason == RULED_OUT else item
        for item in lowering.declined
    ]
    verification = NativeVerification(
        library=library, samples=len(feeds), layers=[*checks, *faulty], declined=declined
    )
    return NativeBuild(lowering.model if lowering.layers else None, verification, not failed)
