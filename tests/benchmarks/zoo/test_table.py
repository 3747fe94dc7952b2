from benchmarks.zoo.job import Job
from benchmarks.zoo.judge import Judgement, Score
from benchmarks.zoo.table import render
from benchmarks.zoo.verdict import Conditions, Verdict


def test_the_tables_show_cells_leads_failures_and_the_setup():
    figures = {
        "original": (1, 150, 100),
        "onnxslim": (1.01, 120, 100),
        "ort_default": (4, 0.3, 56.25),
        "ort_7bit": (2, 12.94, 92.5),
        "fusewright": (2.2, 16, 97),
        "fusewright_native": (3, 17, 98),
    }
    scores = {
        name: Score(ms=30 / speedup, speedup=speedup, sqnr_db=sqnr, agreement=agreement)
        for name, (speedup, sqnr, agreement) in figures.items()
    }
    conditions = Conditions(
        machine="a CPU",
        versions=["onnxruntime 1"],
        sample_limit=None,
        rounds=15,
        job=Job(version="fusewright 2", options={}, exit_code=3, seconds=61.2, peak_mb=900.4),
        modified_ns={},
        peer_errors={"openvino_int8": "no\nkernel"},
    )
    judgement = Judgement(samples=400, scores=scores, failures={})

    text = render({"net": Verdict(conditions=conditions, judgement=judgement)}, {"vit": "skipped"})

    assert {
        "| net | 1.01 / exact / 100.0 | 4.00 / 0.3 / 56.2 | 2.00 / 12.9 / 92.5 |  | failed "
        "| 2.20 / 16.0 / 97.0 | 3.00 / 17.0 / 98.0 |",
        "| net | 400 | 30.0 | ort_7bit | 1.10 | 1.50 | 61 | 900 | failed |",
        "Measured on one thread of a CPU with fusewright 2, onnxruntime 1: net.",
        "- net, openvino_int8: no kernel",
        "- vit: skipped",
    } <= set(text.splitlines())
