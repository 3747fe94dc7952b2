"""Decoders, parts, and tasks that a metric of their own judges, in every format."""

import re

import pytest

from fusewright.cli.result import print_result
from fusewright.optimizer.report import Report, Summary
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.reporting.render.charts import trade_off_chart
from fusewright.optimizer.reporting.render.write import render_json, write_reports
from fusewright.optimizer.reporting.verdicts import job_verdict
from tests.optimizer.reporting.render.cases import leaks_python
from tests.optimizer.reporting.render.workloads import (
    SAID,
    decoder_report,
    fidelity_with,
    parts_report,
)
from tests.optimizer.reports import make_candidate, make_report, make_summary


def rows_of(report):
    return {label: list(map(str, row)) for label, row in figures.comparison(report).items()}


@pytest.mark.parametrize(
    ("task", "metrics", "words"),
    [
        ("embedding", {"cosine": 0.9931}, "a cosine similarity of 0.9931"),
        ("ranking", {"rank_correlation": 0.995}, "a rank correlation of 0.9950"),
        ("text-generation", {"agreement": 93, "kl": 0.0123}, "a KL divergence of 0.0123"),
        ("text-generation", {"kl": 0.0123, "wer": 2.5}, "a word error rate of 2.5%"),
        ("speech-recognition", {"kl": 0.0123, "wer": 0}, "a word error rate of 0.0%"),
        ("audio-synthesis", {"spectral_db": 0.84}, "a spectral distance of 0.84 dB"),
    ],
)
def test_the_verdict_has_the_tasks_metric_in_place_of_the_sqnr(task, metrics, words):
    summary = Summary(**make_summary(native=None, fidelity=fidelity_with(-150, **metrics)))

    said = job_verdict(summary, make_report().gate, task, "int8")

    assert said.endswith(f"the original, with {words} and 25% of the size.")


def test_a_decoder_has_rows_for_its_phases_and_the_originals_perplexity():
    rows = rows_of(decoder_report())

    assert rows["Decode, tokens/s"] == ["2,000", "4,000 (2.00x)", "5,000 (2.50x)"]
    assert rows["Perplexity"][:2] == ["21.00 (20.98 to 21.02)", "21.50 (21.48 to 21.52)"]
    assert [*rows][5:10] == ["KL divergence", "SQNR", "Agreement", "Perplexity", "File size"]
    assert rows_of(parts_report())["Encode"] == ["10.0 ms", "5.00 ms (2.00x)", "4.00 ms (2.50x)"]


def test_a_latency_is_said_to_be_a_sum_only_where_it_is_one():
    assert figures.timed_at(decoder_report()) == (
        "Latencies are of a whole request: prefill at input_ids [1, 128], attention_mask [1, 128]; "
        "32 steps of decode at input_ids [1, 1], attention_mask [1, 129]."
    )
    call = parts_report().summary.phases[0].model_copy(update={"name": "call", "weight": 1 / 3})
    plain = make_report(summary=make_summary(phases=[call] * 3), shapes=make_report().shapes * 3)
    assert figures.timed_at(plain).startswith("Latencies are the mean over 3 calls")
    assert rows_of(plain) == rows_of(make_report())


def test_up_is_better_in_the_chart_of_candidates_whichever_way_the_metric_runs():
    chart = trade_off_chart(decoder_report())
    original, int8, native = chart.points
    assert (chart.metric, chart.limit) == ("kl", 0.02)
    assert chart.top == original.y < int8.y < native.y < chart.y(chart.limit) < 100

    candidates = [make_candidate("c", 12, 0, fidelity=fidelity_with(cosine=c)) for c in (1, 0.993)]
    chart = trade_off_chart(make_report(task="embedding", candidates=candidates))
    assert chart.top == chart.points[0].y < 50 < chart.points[1].y < 100


def test_no_format_speaks_of_a_whole_model_where_there_are_parts(tmp_path, capsys):
    report = parts_report()
    for name in report.files:
        (tmp_path / name).touch()
    write_reports(report, tmp_path)
    print_result(report, tmp_path)
    texts = {n: (tmp_path / n).read_text() for n in ("report.html", "report.md", "junit.xml")}
    texts["terminal"] = capsys.readouterr().out

    for name, text in texts.items():
        assert not re.search(r"model\.(native\.|fused\.)?onnx", text), name
        assert not leaks_python(text), name
        assert report.workload in text and "Decode, tokens/s" in text, name
        assert "for the portable set" in text, name
        assert name == "junit.xml" or SAID["optimized"] in re.sub("</?ins>", "", text)
        assert name == "junit.xml" or "encoder.onnx" in text
    assert all(f"<code>{name}</code>" in texts["report.html"] for name in report.files)
    ids = re.findall(r' id="([^"]+)"', texts["report.html"])
    assert len(ids) == len(set(ids))
    assert re.search(r"decoder.native.onnx +0 bytes +That part, on our kernels", texts["terminal"])
    assert (tmp_path / "layers.csv").read_text().splitlines()[-1].endswith(',"decoder.onnx"')


def test_the_native_set_takes_the_portable_file_of_a_part_that_has_no_other(tmp_path):
    write_reports(parts_report(), tmp_path)

    assert (
        "encoder = ort.InferenceSession(&#34;encoder.onnx&#34;, so)\n"
        "decoder = ort.InferenceSession(&#34;decoder.native.onnx&#34;, so)"
    ) in (tmp_path / "report.html").read_text()


def test_each_parts_graphs_take_one_line_of_the_json():
    document = render_json(parts_report())

    assert Report.model_validate_json(document) == parts_report()
    assert sum('"nodes":[' in line for line in document.splitlines()) == 2
