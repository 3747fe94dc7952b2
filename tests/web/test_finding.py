"""Search, filters and the links between pages."""

import re

import pytest

from fusewright.store.tables import UploadKind
from tests.backends import add_upload, queue_job
from tests.web.scenes import listed, succeeded, text_of


@pytest.mark.parametrize(
    "words",
    ["détecteur 2026.12.01", "DÉTECTEUR", "de\u0301tecteur", "STRASSE", "ночь", "Nightly yolo"],
)
def test_search_finds_all_that_a_row_shows_in_any_case(api, backends, words):
    options = {"name": "Détecteur Straße", "version": "2026.12.01", "tags": ["nightly"]}
    files = {
        "model": add_upload(backends, name="YOLO.onnx"),
        "evaluation": add_upload(backends, UploadKind.DATASET, "Ночь.npz"),
    }
    wanted = queue_job(backends, options, **files)
    queue_job(backends, {"name": "other", "version": "2026.12.01", "tags": ["nightly"]})
    assert listed(api.get("/", params={"q": words})) == [wanted]


def test_files_names_and_comparisons_are_searched_alike(api, backends):
    comparison = queue_job(
        backends, {"name": "Ärger"}, candidate=add_upload(backends, name="Ü.onnx")
    )
    queue_job(backends)
    assert listed(api.get("/", params={"q": "ü.onnx against model.onnx"})) == [comparison]
    assert "Ü.onnx" in text_of(api.get("/models", params={"q": "ü.ONNX"}))
    assert "No name matches" in text_of(api.get("/history", params={"q": "äRG"}))
    queue_job(backends, {"name": "Ärger"})
    assert "Ärger 1 job" in text_of(api.get("/history", params={"q": "äRG"}))
    assert "No name matches" in text_of(api.get("/history", params={"q": "model.onnx"}))


def test_an_exact_filter_says_so_and_offers_the_search(api, backends):
    job_id = queue_job(backends, {"name": "Detector"})
    page = api.get("/?name=detect")
    [search] = re.findall(r'href="([^"]+)">Search for them instead', page.text)
    assert "No job matches Name, version and tag must match exactly" in text_of(page)
    assert listed(api.get(search)) == [job_id]


def test_a_second_tag_is_added_to_the_first(api, backends):
    both, _ = (queue_job(backends, {"tags": tags}) for tags in (["a", "b"], ["b"]))
    page = api.get("/?tag=a")
    assert re.findall(r'label-tag" href="([^"]+)">b<', page.text) == ["/?tag=a&amp;tag=b"]
    assert '<input type="hidden" name="tag" value="a">' in page.text
    assert listed(api.get("/?tag=a&tag=b&tag=a")) == [both]


def test_a_files_count_leads_to_all_of_those_jobs(api, backends):
    model, samples = add_upload(backends, name="b.onnx"), add_upload(backends, UploadKind.DATASET)
    first = queue_job(backends, model=model, calibration=samples)
    second = queue_job(backends, candidate=model, evaluation=samples)
    queue_job(backends)
    for page, file in (("/models", model), ("/datasets", samples)):
        assert f'href="/?file_id={file.id}">2 jobs' in api.get(page).text
        assert listed(api.get(f"/?file_id={file.id}")) == [second, first]


def test_compare_takes_the_short_ids_that_lists_show(api, backends):
    a, b = succeeded(backends), succeeded(backends)
    assert api.get(f"/compare?a={a[:8]}&b={b[:8]}").text == api.get(f"/compare?a={a}&b={b}").text


@pytest.mark.parametrize(
    ("kind", "name", "is_doubted"),
    [
        ("models", "notes.txt", True),
        ("models", "net.ONNX", False),
        ("models", "export.tar.gz", False),
        ("datasets", "net.onnx", True),
        ("datasets", "notes.txt", False),
    ],
)
def test_a_file_whose_name_does_not_suit_its_kind_gets_a_hint(api, kind, name, is_doubted):
    stored = api.post(f"/v1/{kind}", files={"file": (name, b"text")}).json()
    assert bool(stored["warning"]) == is_doubted == ("Its name is" in text_of(api.get(f"/{kind}")))
