"""Jobs in a runtime that mishandles some models."""

from dataclasses import replace

import onnx_ir as ir
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.runtimes.runtime import Runtime
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.targets.networks import run_job


def is_fused(path):
    return "Identity" not in op_types(ir.load(path))


def is_delivered_fusion(path):
    return path.name == artifacts.FUSED_MODEL


@pytest.fixture
def job(tmp_path, monkeypatch):
    def run(fault, mishandles, precision="fp32"):
        class Faulty(Runtime):
            guides_search = False

            def open(self, path, **options):
                session = super().open(path, **options)
                if mishandles(path) and fault == "refused":
                    raise RuntimeRefusalError("No such kernel.")
                if mishandles(path):
                    right = session.run
                    session.run = lambda *given: {"y": -right(*given)["y"]}
                return session

        monkeypatch.setitem(TARGETS, "openvino", replace(TARGETS["openvino"], find_runtime=Faulty))
        graph = "g (float[1, 16] x) => (float[1, 16] y) { i = Identity(x)  y = MatMul(i, w) }"
        model, rows = parse_model(graph, w=normal(16, 16)), {"x": normal(30, 1, 16)}
        return run_job(tmp_path, model, rows, target="openvino", precision=precision)

    return run


@pytest.mark.parametrize("mishandles", [is_fused, is_delivered_fusion])
@pytest.mark.parametrize(
    ("fault", "said"), [("refused", "No such kernel"), ("wrong", "misses min_sqnr_db")]
)
def test_a_fusion_that_fails_there_gives_way_to_the_original(
    job, tmp_path, fault, said, mishandles
):
    report = job(fault, mishandles)
    assert report.summary.outcome == "unchanged" and report.gate.passed
    assert not is_fused(tmp_path / "out" / artifacts.MODEL)
    assert any("fused model is dropped" in each and said in each for each in report.warnings)


def test_a_fusion_is_not_blamed_for_what_the_original_misses_too(job):
    report = job("wrong", lambda path: True)
    assert report.summary.outcome == "fused" and not report.gate.passed


def test_a_candidate_that_only_the_stand_in_runs_is_dropped(job):
    report = job("refused", lambda path: "Cast" in op_types(ir.load(path)), "fp16")
    assert report.summary.outcome != "quantized"
    assert any("'fp16' is dropped" in each for each in report.warnings)
