"""Whole jobs on tiny models: what their reports say is so. No test depends on a timing."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from tests.graphs import normal, parse_model

DENSE = "g (float[N, 16] x) => (float[N, 16] y) { [dense] y = MatMul(x, w) }"
TAGGER = """g (int64[6, 1] ids, bool c) => (float[6, 1, 1, 16] y) {
    [words] rows = Gather(table, ids)
    [memory] h = RNN<hidden_size = 16>(rows, wx, wh)
    [dense] d = MatMul(h, w)
    y = If(c) <then_branch = t () => (float[6, 1, 1, 16] p) { [inner] p = MatMul(d, v) },
        else_branch = e () => (float[6, 1, 1, 16] r) { r = Identity(d) }>
}"""
FORMATS = ("report.md", "report.html", "junit.xml")


def run(folder, model, samples=None, **options):
    if samples:
        np.savez(folder / "samples.npz", **samples)
    return optimizer.optimize(
        save_model(model, folder / "source.onnx"),
        folder / "out",
        calibration=folder / "samples.npz" if samples else None,
        options={"time_budget_s": 30 if samples else 3, "native": False} | options,
    )


def texts(folder):
    pages = [(folder / "out" / name).read_text().rpartition("</style>")[2] for name in FORMATS]
    return [page.replace("\\", "") for page in pages]


def dense(**settings):
    return parse_model(DENSE, w=normal(16, 16), **settings)


def test_every_weight_is_counted_and_what_stays_has_its_reason(tmp_path):
    weights = {"table": normal(500, 16), "wx": normal(1, 16, 16), "wh": normal(1, 16, 16, seed=1)}
    weights |= {"w": normal(16, 16), "v": normal(16, 16, seed=1)}
    ids = np.random.default_rng(0).integers(0, 500, (40, 6, 1))

    report = run(
        tmp_path,
        parse_model(TAGGER, **weights),
        {"ids": ids, "c": np.ones(40, bool)},
        precision="int8",
        exclude=["inner"],
    )

    layers = {layer.name: layer for layer in report.layers}
    sizes = {"words": 32_000, "memory": 2048, "dense": 1024, "inner": 1024}
    assert {name: layer.before_bytes for name, layer in layers.items()} == sizes
    assert 256 <= layers["dense"].after_bytes < 512 and layers["words"].after_bytes == 8000
    assert report.totals.before_bytes == sum(sizes.values())
    assert 0 < sum(layer.before_ms for layer in report.layers) <= report.totals.before_ms + 1e-9
    assert re.fullmatch(
        r"2 of 4 layers with weights are in INT8\. For 1 of them that is only storage: .*"
        r"those in INT8 accounted for 91% of the 36\.1 kB of weights and .*% of the time\.",
        report.notes[0],
    )
    for name, reason in (("memory", "no INT8 kernel for RNN"), ("inner", "excluded")):
        assert reason in layers[name].reason
    assert report.candidates[-1].precision == "mixed"
    assert all("Timed at ids [6, 1], c []" in text for text in texts(tmp_path))


def test_a_layer_keeps_its_time_where_the_runtime_fuses_its_activation(tmp_path):
    graph = "g (float[1, 16, 8, 8] x) => (float[1, 16, 6, 6] y) { c = Conv(x, w)  y = Relu(c) }"

    report = run(tmp_path, parse_model(graph, w=normal(16, 16, 3, 3)))

    assert report.layers[0].after_ms is not None


def test_a_quantized_upload_is_listed_as_such(tmp_path):
    graph = """g (float[N, 16] x) => (float[N, 16] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        [dense] p = MatMulInteger(q, w, zero)  f = Cast<to = 1>(p)  y = Mul(f, scale)
    }"""
    model = parse_model(graph, w=(20 * normal(16, 16)).clip(-63, 63).astype(np.int8))

    report = run(tmp_path, model, {"x": normal(40, 16)})

    assert [layer.precision for layer in report.layers] == ["int8-dynamic"]
    assert {candidate.precision for candidate in report.candidates} == {"int8"}
    assert "already quantized when it was uploaded" in report.notes[0]


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_format_without_samples_is_the_headline(tmp_path, precision):
    report = run(tmp_path, dense(), precision=precision)

    headline = f"{precision.upper()} was asked for, but no calibration samples were sent"
    assert report.verdict.startswith(headline) and report.gate.passed
    assert report.notes[0].endswith("no calibration samples were sent.")
    for text in texts(tmp_path):
        assert headline in text.partition("Gate passed")[0] and "Nothing beat" not in text


def test_an_unchanged_file_has_the_times_of_the_original_and_no_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "fusewright.optimizer.selection.choice.lossless_choice",
        lambda _, benchmark: benchmark.candidates[0],
    )
    graph = "g (float[N, 16] x) => (float[N, 16] y) { p = MatMul(x, w)  y = Relu(p) }"
    model = parse_model(graph, w=normal(16, 16), opset=11)

    report = run(tmp_path, model)

    summary, timings = report.summary, report.shapes[0].timings
    assert (summary.outcome, summary.speedup, summary.speedup_ci) == ("unchanged", 1, (1, 1))
    assert summary.optimized_ms == summary.baseline_ms
    assert timings["model.onnx"] == timings["original"]
    assert onnx.load(tmp_path / "out" / "model.fused.onnx").opset_import[0].version == 13
    assert "opset" not in " ".join(report.notes)
    before, after = ([n.op for n in g.nodes] for g in (report.graphs.before, report.graphs.after))
    assert before == after


def test_changes_to_the_interface_are_those_of_the_delivered_file(tmp_path):
    proto = ir.to_proto(dense(opset=11))
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [16, 16]))

    report = run(tmp_path, ir.from_proto(proto), precision="fp32")

    assert report.notes == [
        "Nothing was quantized in model.onnx: the precision 'fp32' asks for lossless fusion only.",
        "Weights that were also listed as inputs (1) were frozen in model.onnx, "
        "so callers can no longer override them.",
        "The opset was raised from 11 to 13 in model.onnx.",
    ]


def test_a_missed_budget_shows_under_a_looser_gate(tmp_path):
    limits = {"accuracy": {"min_sqnr_db": 90}, "gate": {"min_sqnr_db": 5}}

    report = run(tmp_path, dense(), {"x": normal(40, 16)}, precision="int8", **limits)

    assert report.gate.verdict == "passed"
    assert report.verdict.endswith("; model.onnx misses the accuracy budget.")
    assert report.cautions[-1] in report.warnings and report.summary.cautions == report.cautions
    assert all(text.count("the budget asks for at least 90 dB") == 1 for text in texts(tmp_path))


def test_a_gate_that_points_to_the_notes_finds_one(tmp_path):
    report = run(tmp_path, dense(), native=True, gate={"artifact": "model.native.onnx"})

    assert "The notes say why" in report.gate.checks[0].detail
    assert "No native model is delivered: it takes calibration samples." in report.notes


def test_a_file_is_as_fast_as_itself(tmp_path):
    a, b = (save_model(dense(), tmp_path / name) for name in ("a.onnx", "b.onnx"))

    report = optimizer.compare(a, b, tmp_path / "out", options={"time_budget_s": 5})

    assert (report.summary.speedup, report.summary.speedup_ci) == (1, (1, 1))
