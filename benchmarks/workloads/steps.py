"""The steps for one workload."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads.catalogue import Workload
from benchmarks.workloads.exports import Pythons
from benchmarks.workloads.judge import Judgement, judge
from benchmarks.zoo.datasets import PARTS
from benchmarks.zoo.folder import staged
from benchmarks.zoo.job import Job, run_command
from benchmarks.zoo.sources import Sources, lack
from benchmarks.zoo.steps import SkippedError, StepError, isolated

STEPS = ("build", "job", "judge")


@dataclass(frozen=True)
class Settings:
    work: Path
    results: Path
    sources: Sources
    pythons: Pythons
    fusewright: Path
    peers: bool
    gguf: Path | None
    samples: int | None
    rounds: int


@dataclass(frozen=True)
class Steps:
    name: str
    workload: Workload
    settings: Settings

    @property
    def folder(self) -> Path:
        return self.settings.work / self.workload.folder

    @property
    def result(self) -> Path:
        return self.settings.results / self.name

    def build(self) -> None:
        """Does nothing if the folder is there."""
        if self.folder.exists():
            return
        if reason := lack(self.workload.source, self.settings.sources):
            raise SkippedError(reason)
        if (tool := self.workload.exporter.tool) and tool not in self.settings.pythons:
            raise SkippedError(f"needs --{tool}, a Python that has requirements-{tool}.txt")
        self._announce("building")
        isolated(self._build)

    def _build(self) -> None:
        with staged(self.folder) as folder:
            folder.mkdir()
            for part in PARTS:
                self.workload.write_samples(self.settings.sources, part, folder)
            self.workload.exporter.write(folder / "model", self.settings.pythons)

    def run_job(self) -> Job:
        """The job never sees the evaluation samples."""
        self._require_built()
        self._announce("fusewright")
        samples = min(self.folder.glob("calibration*"))
        files = [self.folder / "model", "--out", self.result, "--calibration", samples]
        job = run_command(self.settings.fusewright, files, self.workload.options)
        if not job.delivered:
            raise StepError(f"the job ended with exit code {job.exit_code}")
        return job

    def judge(self) -> Judgement:
        self._require_built()
        for part in self.workload.trial.parts:
            if not (self.result / part).exists():
                raise SkippedError(f"{self.result / part} is missing; add the step `job`")
        self._announce("judging")
        return isolated(self._judge)

    def _judge(self) -> Judgement:
        settings = self.settings
        trial = self.workload.trial(self.folder, settings.samples)
        peers = settings.results / "peers" / self.workload.folder if settings.peers else None
        return judge(trial, self.result, peers, settings.gguf, settings.rounds)

    def _require_built(self) -> None:
        if not self.folder.exists():
            raise SkippedError(f"{self.folder} is missing; add the step `build`")
        for pattern in ("model", "calibration*", "evaluation*"):
            if not any(self.folder.glob(pattern)):
                raise StepError(f"{self.folder} holds no {pattern}; remove it, and build it again")

    def _announce(self, step: str) -> None:
        print(f"== {self.name}: {step}", file=sys.stderr, flush=True)
