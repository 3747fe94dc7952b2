"""All that the stages know of what they optimize. None of them asks how the model is driven."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fusewright.optimizer.options import Task
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.decoder import Decoder
from fusewright.optimizer.workload.drivers.batches import Batches, batch_axes
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.drivers.stream import Stream
from fusewright.optimizer.workload.generation import Generation
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.readouts import AS_THEY_ARE, Readout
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
    driver: Driver | None = None
    """The one way in which it is used, where that was recognized."""
    readout: Readout = AS_THEY_ARE
    description: str = ""
    """What was recognized, for the report."""
    companions: Mapping[str, Path] = field(default_factory=dict)
    """The upload's other files, which are delivered with the result."""
    parts: Sequence["Workload"] = ()
    """Where it has several files: an encoder, a decoder, and one for the steps, in that order."""
    decoder: Decoder | None = None
    generation: Generation | None = None
    """Where the first part is an encoder."""
    shows_samples: bool = False
    """Whether the report has examples."""

    @property
    def drivers(self) -> list[Driver]:
        """Each way of using the model. The first judges all models, the rest only lossy ones."""
        if self.driver:
            return [self.driver]
        drivers = [Driver()]
        if self.inputs.feedback:
            drivers.append(Stream(self.inputs.feedback))
        settings = self.inputs.settings
        if axes := batch_axes(self.source.inputs, settings):
            drivers.append(Batches(axes, any("mask" in name.lower() for name in settings)))
        return drivers

    @property
    def takes_steps(self) -> bool:
        """A token or a frame at a time, however large its samples are."""
        return bool(self.inputs.feedback or (self.decoder and self.decoder.cache))

    @property
    def has_own_metric(self) -> bool:
        """SQNR is then only reported."""
        return self.task not in ("generic", "classification", "segmentation", "detection")

    @property
    def timing_feeds(self) -> list[Feed]:
        return list(self.cases.values())
