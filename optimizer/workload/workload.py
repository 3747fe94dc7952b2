"""All that the stages know of what they optimize. None of them asks how the model is driven."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusewright.optimizer.options import Task
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.drivers.batches import Batches, batch_axes
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.drivers.stream import Stream
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.roles import Roles
from fusewright.optimizer.workload.states import InputUse


@dataclass(frozen=True)
class Workload:
    source: SourceModel
    task: Task
    roles: Roles
    inputs: InputUse
    cases: Mapping[str, Feed]
    """The calls to time, by name."""
    sample_warnings: Sequence[str] = ()

    @property
    def drivers(self) -> list[Driver]:
        """Each way of using the model. The first judges all models, the rest only lossy ones."""
        drivers = [Driver()]
        if self.inputs.feedback:
            drivers.append(Stream(self.inputs.feedback))
        settings = self.inputs.settings
        if axes := batch_axes(self.source.inputs, settings):
            drivers.append(Batches(axes, any("mask" in name.lower() for name in settings)))
        return drivers

    @property
    def timing_feeds(self) -> list[Feed]:
        return list(self.cases.values())
