"""Whole jobs on models that are raised or tuned. No answer depends on a timing."""

import json

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.job import Job
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.fusion.harness import RUNTIME
from tests.optimizer.fusion.transformers import encoder
from tests.optimizer.targets.networks import IMAGES, run_job

INT8 = {"precision": "int8", "native": False, "time_budget_s": 20}


def optimized_and_quantized():
    return parse_model(
        """g (float[N, 8, 8, 8] x) => (float[N, 8, 8, 8] y) {
            [fused] a = com.microsoft.FusedConv<activation = "Relu">(x, w)
            q, s, z = DynamicQuantizeLinear(a)
            [integer] sums = ConvInteger(q, levels, z, zero)
            f = Cast<to = 1>(sums)  both = Mul(s, scale)  y = Mul(f, both)
        }""",
        domains=RUNTIME,
        w=normal(8, 8, 1, 1),
        levels=(128 + normal(8, 8, 1, 1, scale=30)).astype(np.uint8),
        zero=np.uint8(128),
        scale=0.01,
    )


def test_hidden_layers_are_quantized_and_a_plan_that_lacks_one_leaves_it_as_uploaded(tmp_path):
    report = run_job(tmp_path, optimized_and_quantized(), IMAGES, **INT8)
    assert {each.name: each.precision for each in report.layers} == {
        "fused": "int8",
        "integer": "int8",
    }
    plan = json.loads((tmp_path / "out" / "plan.json").read_text())
    del plan["portable"]["layers"]["integer"]
    (earlier := tmp_path / "earlier.json").write_text(json.dumps(plan))
    run_job(tmp_path, optimized_and_quantized(), IMAGES, "again", earlier, **INT8)
    assert "ConvInteger" in op_types(ir.load(tmp_path / "again" / "model.onnx"))


def test_a_replay_is_tuned_as_its_job_was_whatever_the_timing_says_now(tmp_path, monkeypatch):
    samples = {"x": normal(40, 1, 6, 16)}
    monkeypatch.setattr(Job, "is_faster", lambda *_: False)
    report = run_job(tmp_path, encoder(), samples, **INT8)
    assert "multi-head-attention" in [each.rule for each in report.fusions]
    monkeypatch.setattr(Job, "is_faster", lambda *_: True)
    run_job(tmp_path, encoder(), samples, "again", tmp_path / "out" / "plan.json", **INT8)
    first, again = (tmp_path / name / "model.onnx" for name in ("out", "again"))
    assert "MultiHeadAttention" in op_types(ir.load(first))
    assert first.read_bytes() == again.read_bytes()
