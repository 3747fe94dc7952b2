"""Jobs of a decoder and of a model in parts, from their rows to every page."""

import re

from sqlalchemy import select

from fusewright.store.tables import Candidate, Result
from tests.backends import transact
from tests.optimizer.reporting.render.workloads import SAID, decoder_report, parts_report
from tests.web.scenes import succeeded, text_of


def test_the_page_of_a_job_in_parts_offers_each_of_its_files(api, backends):
    report = parts_report()
    page = api.get(f"/jobs/{succeeded(backends, report=report)}")

    assert "Word error rate 2.5% on 200 samples" in text_of(page)
    assert f"original {SAID['original']} portable set {SAID['optimized']}" in text_of(page)
    links = set(re.findall(r'href="([^"]+/artifacts/[^"]+)"', page.text))
    assert {link.rpartition("/")[2] for link in links} > set(report.files)
    assert {api.get(link).status_code for link in links} == {200}


def test_lists_history_and_compare_lead_with_the_metric_of_a_recognized_task(api, backends):
    a, b = (succeeded(backends, {"name": "asr"}, parts_report()) for _ in range(2))
    decoder = succeeded(backends, {"name": "lm"}, decoder_report())

    for path in ("/", "/history"):
        words = text_of(api.get(path))
        assert "2.5% Word error rate" in words and "0.0123 KL divergence" in words
    words = text_of(api.get("/history?name=asr"))
    assert "Decode tokens a second" in words
    assert "Word error rate 0 is best" in words and "SQNR" not in words
    words = text_of(api.get(f"/compare?a={a}&b={b}"))
    assert "Decode, tokens/s 4,000 2.00x 4,000 2.00x not paired" in words
    assert "B · native set" in words and "2 layers in common" in words
    assert "of_original" not in words and "Time them together" not in words
    assert "portable set and model.onnx" in text_of(api.get(f"/compare?a={a}&b={decoder}"))


def test_the_new_metrics_can_be_queried(backends):
    succeeded(backends, report=decoder_report())
    succeeded(backends, report=parts_report())

    def rows(*columns):
        found = select(*columns).where(columns[0] > 0).distinct().order_by(columns[0])
        return transact(backends, lambda session: session.execute(found).all())

    assert rows(Result.kl, Result.perplexity, Result.perplexity_of_original) == [(0.0123, 21.5, 21)]
    assert rows(Result.wer, Result.true_wer, Result.true_wer_of_original) == [(2.5, 9, 8)]
    assert rows(Candidate.wer) == [(2.5,), (3,)]
