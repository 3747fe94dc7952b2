"""How the parts of a model are judged together. Their files and figures are made up."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from fusewright.optimizer.artifacts import MODEL
from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.process.clock import Clock
from fusewright.optimizer.process.progress import Tracker
from fusewright.optimizer.report import Fidelity
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.selection import parts
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.optimizer.reports import make_fidelity


class Part:
    def __init__(self, name, plan):
        self.path = Path(name)
        self.models = {MODEL: SimpleNamespace(path=self.path, plan=plan, model=plan, noise=1)}

    def in_set(self, name):
        return name

    def file(self, name):
        return self.models[name].path, None

    def withdraw(self, name, fault, timings):
        self.models[name] = SimpleNamespace(path=self.path / "original", plan=None, model=None)

    def delivery(self, timings):
        return self.models[MODEL]


@pytest.fixture
def deliver(monkeypatch, tmp_path):
    def run(format, sqnr_of, clock, is_demanded):
        def evaluate(files, runtime):
            return Fidelity(**make_fidelity(sqnr_of([path for path, _ in files], runtime), 20))

        monkeypatch.setattr(parts, "_Part", lambda name, *_: Part(name, plan))
        monkeypatch.setattr(parts, "_time_afresh", lambda *_: None)
        monkeypatch.setattr(parts, "WholeEvaluator", lambda *_: SimpleNamespace(evaluate=evaluate))
        plan, each = SimpleNamespace(format=format), SimpleNamespace(timing_feeds=[])
        job = SimpleNamespace(
            workload=SimpleNamespace(parts=[each] * 3, roles=SimpleNamespace(evaluation=[])),
            runtime=CPU,
            target=TARGETS["cpu"],
            limits=[Limit("min_sqnr_db", 30, strict=True)],
            clock=clock,
            is_format_demanded=is_demanded,
            tracker=Tracker(None),
            asked=None,
            scratch=tmp_path,
        )
        return parts.deliver_parts(job, ["a", "b", "c"], tmp_path)

    return run


def test_float16_parts_are_also_judged_with_every_result_rounded(deliver):
    delivery = deliver("fp16", lambda _, at: 40 if at.rounds_float16 else 60, Clock(600), True)
    assert delivery.fidelity[MODEL].metrics["sqnr_db"].value == 40
    assert "every float16 result rounded" in delivery.verified_on[MODEL]


def test_close_to_the_deadline_all_parts_give_way_at_once(deliver):
    judged = []

    def sqnr_of(paths, runtime):
        judged.append(paths)
        return 90 if all(path.name == "original" for path in paths) else 10

    delivery = deliver("int8", sqnr_of, Clock(600, deadline_s=0), False)
    assert len(judged) == 2 and delivery.fidelity[MODEL].metrics["sqnr_db"].value == 90
