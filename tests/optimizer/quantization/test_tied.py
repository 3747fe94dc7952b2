import onnx
import pytest

from fusewright.optimizer import artifacts
from tests.graphs import normal, parse_model
from tests.optimizer.targets.networks import TOKENS, run_job


def tied_job(folder, **options):
    model = parse_model(
        """g (int64[1, 12] ids) => (float[1, 12, 200] y) {
            [rows] r = Gather(t, ids)  u = Tanh(r)  tt = Transpose(t)  [head] y = MatMul(u, tt)
        }""",
        t=normal(200, 64),
    )
    report = run_job(folder, model, TOKENS, accuracy={"min_sqnr_db": 8}, **options)
    onnx.checker.check_model(folder / "out" / artifacts.MODEL, full_check=True)
    return report


@pytest.mark.parametrize(
    ("exclude", "forms"),
    [([], ["fp16", "fp16"]), (["head"], ["fp16", "fp32"]), (["rows"], ["fp32", "fp16"])],
)
def test_a_tied_table_is_stored_once_in_float16(tmp_path, exclude, forms):
    report = tied_job(tmp_path, precision="fp16", exclude=exclude)
    assert [layer.precision for layer in report.layers] == forms
    assert 0.5 < report.summary.size_ratio < 0.53 and report.summary.sqnr_db > 50
    assert not any("no smaller" in warning for warning in report.warnings)


@pytest.mark.parametrize(("target", "shrinks"), [("arm64", True), ("tensorrt", False)])
def test_int4_shrinks_a_tied_table_or_says_that_it_did_not(tmp_path, target, shrinks):
    report = tied_job(tmp_path, precision="int4", target=target)
    assert report.summary.size_ratio < 0.5 if shrinks else report.summary.size_ratio > 1
    assert any("no smaller" in warning for warning in report.warnings) != shrinks
