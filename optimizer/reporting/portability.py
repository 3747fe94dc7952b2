"""What each delivered file needs of ONNX Runtime."""

from collections.abc import Iterator

import onnx_ir as ir

from fusewright.optimizer.job import Job
from fusewright.optimizer.report import RuntimeNeed
from fusewright.optimizer.runtimes import releases
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.text import count


def runtime_needs(job: Job, delivery: Delivery) -> list[RuntimeNeed]:
    if not job.target.rules.runtime_ops:
        return []
    needs = []
    for name, each in delivery.models.items():
        model = each.candidate.model or ir.load(each.path.absolute(), "protobuf")
        oldest, reason = releases.oldest_release(model)
        cliff = None
        if oldest < releases.FUSES_STORED_BYTES and (n := releases.count_stored_bytes(model)):
            cliff = (
                f"Before release {releases.name_of_release(releases.FUSES_STORED_BYTES)}, ONNX "
                f"Runtime restores the weights of {count(n, 'layer')} to float in every run, "
                "which can be slower than the original. Set runtime_version for such a release."
            )
        oldest_name = releases.name_of_release(oldest)
        needs.append(RuntimeNeed(file=name, oldest=oldest_name, reason=reason, cliff=cliff))
    return needs


def notes(needs: list[RuntimeNeed]) -> Iterator[str]:
    for need in needs:
        if need.reason:
            yield (
                f"To load {need.file}, ONNX Runtime must be of release {need.oldest} or later, "
                f"because of {need.reason}."
            )
        if need.cliff:
            yield f"The speed of {need.file} depends on the runtime. {need.cliff}"
