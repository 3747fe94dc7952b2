import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from fusewright.optimizer.reporting.render.page import render_html, render_result
from tests.optimizer.reporting.render.cases import (
    ODD_NAME_AS_SHOWN,
    comparison_report,
    full_report,
    labels_only_report,
    leaks_python,
    make_graphs,
    odd_report,
    sparse_reports,
    untimed_report,
)
from tests.optimizer.reports import (
    make_gate,
    make_layer,
    make_native_check,
    make_native_verification,
    make_report,
    make_summary,
)


class Page(HTMLParser):
    """Reads a page as its tags, and as the text of each section."""

    def __init__(self, report):
        super().__init__()
        self.source = render_html(report)
        self.tags, self._open, self._text, self._section = [], [], {}, "top"
        self.feed(self.source)
        assert self._open == []

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "section":
            self._section = dict(attrs)["id"]
        if tag not in ("meta", "link", "input"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if "body" in self._open and "script" not in self._open:
            self._text.setdefault(self._section, []).append(data)

    def __getitem__(self, section):
        return " ".join(" ".join(self._text[section]).split())


def test_the_page_is_one_file_that_links_to_no_other():
    page = Page(full_report(graphs=make_graphs(20)))

    ids = {f"#{attrs['id']}" for _, attrs in page.tags if "id" in attrs}
    links = {attrs["href"] for _, attrs in page.tags if "href" in attrs}
    assert links - {"data:,"} == ids
    assert "plan.json Rebuilds the same model" in page["downloads"]
    assert not re.search(r"src=|url\(|@import|://", page.source)


def test_each_section_states_its_evidence():
    page = Page(make_report())

    assert "Gate passed 1 warning model.onnx runs 2.00x faster" in page["top"]
    assert "Speed-up of model.onnx 2.00x 95% interval 1.94 to 2.06" in page["top"]
    assert "min_agreement at least 95% 97.5% passed" in page["result"]
    assert "Only 60 samples" in page["result"]
    assert "model.native.onnx 9.60 ms · 2.50x" in page["latency"]
    assert "2.00x 1.94 to 2.06x 12.0 ms p95 13.2 ms 24.6 dB 24.2 to 25.0 dB" in page["candidates"]
    assert "Worst samples sample 17 19.6 dB" in page["fidelity"]
    assert "head It is slower in INT8. Gemm FP32 31.0 dB 38.5 dB 2.20 ms 1.10 ms" in page["layers"]
    assert "2 applied 1 declined" in page["fusions"]
    assert "another reader. branch.norm" in page["fusions"]
    assert "stem Conv+Relu exact 1 step yes 1.08 ms 0.900 ms 1.20x passed" in page["native"]
    assert "register_custom_ops_library" in page["downloads"]
    assert "60 fitted the ranges, 40 steered the search, and 200 judged" in page["method"]


def test_only_the_kinds_of_int8_in_use_are_explained():
    layers = Page(make_report(layers=[make_layer("up", precision="int8-weights")]))["layers"]

    assert "An INT8-WEIGHTS layer stores its weights in INT8, but computes in float." in layers
    assert "DYNAMIC" not in layers


def test_what_went_wrong_is_said_plainly():
    failed = make_native_check("late", passed=False, sums_exact=False, problem="Sums differ.")
    undone = {"rule": "r", "description": "A rule", "fired": ["n"], "left_out": "Outputs moved."}
    page = Page(
        make_report(
            gate=make_gate(passed=False),
            summary=make_summary(native=None, noisy=True),
            fusions=[undone],
            native_verification=make_native_verification(layers=[make_native_check("ok"), failed]),
        )
    )

    assert "1 warning Noisy timing" in page["top"] and "Gate passed" not in page["top"]
    assert "at least 99% 97.5% failed" in page["result"]
    assert "left out Outputs moved." in page["fusions"]
    assert "applied" not in page["fusions"]
    assert "1 of 2 kernels passed" in page["native"]
    assert "Result late Sums differ. Conv+Relu wrong" in page["native"]
    assert "native" not in page["downloads"]


def test_names_stay_text():
    page = Page(odd_report(full_report()))

    assert all(attrs.get("id") != "x" for _, attrs in page.tags)
    assert not re.search("[\x00\x1b\u202e\uffff]", page.source)
    for section in (
        "top",
        "result",
        "latency",
        "candidates",
        "layers",
        "graph",
        "fusions",
        "native",
    ):
        assert ODD_NAME_AS_SHOWN in page[section]


def test_the_fragment_links_what_it_is_given_and_has_no_inline_style():
    names = ("model.onnx", "model.onnx.data", "libfusewright_ops.so", "bundle.zip", "later.bin")
    urls = {name: f'/files/{name}?a=1&b="2"' for name in names}

    fragment = render_result(full_report(), urls, embedded=True)

    links = set(re.findall('href="([^#][^"]*)"', fragment))
    assert links == {f"/files/{name}?a=1&amp;b=&#34;2&#34;" for name in names}
    assert fragment.strip().startswith('<div class="fw-result">')
    assert not re.search("style=|<style|<h1", fragment)


def test_the_api_can_render_without_numpy_or_onnx():
    script = (
        "from fusewright.optimizer.reporting.render.page import render_result, stylesheet;"
        "import sys; from fusewright.optimizer.report import Report;"
        "render_result(Report.model_validate_json(sys.stdin.read()), {}); stylesheet();"
        "print(sorted({'numpy', 'onnx', 'onnx_ir', 'onnxruntime'} & set(sys.modules)))"
    )
    report = full_report().model_dump_json()

    assert (
        subprocess.check_output([sys.executable, "-c", script], input=report, text=True) == "[]\n"
    )


def test_the_graph_and_the_baseline_are_shown():
    page = Page(full_report())

    assert "Conv FP32 block0.conv BatchNormalization block0.norm Add block0.add" in page["graph"]
    assert "Conv+Add INT8 block0.conv [1, 8]" in page["graph"]
    assert "BatchNormalization 2 steps 0 steps" in page["graph"]
    assert "baseline, job job-1" in page["latency"]
    assert "baseline 10.0 ms" in page["latency"]


def test_a_comparison_offers_no_model_and_speaks_of_no_original():
    page = Page(comparison_report())

    sections = [attrs["id"] for tag, attrs in page.tags if tag == "section"]
    assert sections == ["result", "latency", "fidelity", "layers", "graph", "downloads", "method"]
    assert "B theirs.onnx against A resnet.onnx" in page["top"]
    for section in ("top", *sections):
        assert not re.search(r"[oO]riginal|model\.onnx|deliver", page[section])
    assert Page(odd_report(comparison_report()))["top"].count(ODD_NAME_AS_SHOWN) > 2


def test_a_target_that_was_not_run_says_so():
    page = Page(untimed_report())

    assert "Speed Not timed" in page["top"]
    assert "could not be run here" in page["latency"]
    assert "24.6 dB" in page["candidates"]


@pytest.mark.parametrize(
    ("target", "line"), [("openvino", "compile_model"), ("tensorrt", "sh build_engine.sh")]
)
def test_the_lines_that_load_a_model_fit_its_target(target, line):
    assert line in Page(make_report(options={"target": target}))["downloads"]


def test_anything_may_be_null_or_empty():
    for report in sparse_reports(full_report):
        assert not leaks_python(render_html(report))


def test_every_one_of_hundreds_of_layers_is_listed():
    page = Page(make_report(layers=[make_layer(f"layer{index}") for index in range(300)]))

    assert "300 layers with weights, 300 in INT8" in page["layers"]
    assert "300 layer299 Conv" in page["layers"]


def test_a_failed_gate_comes_before_the_verdict():
    top = Page(make_report(gate=make_gate(passed=False)))["top"]

    failure = (
        "Gate failed for model.onnx See every check Agreement is 97.5%, but must be at least 99%."
    )
    assert top.index(failure) < top.index(make_report().verdict)
    assert "Gate failed" not in Page(make_report()).source


def test_the_slowest_and_the_most_sensitive_layers_are_ranked():
    layers = [make_layer(f"n{i}", after_ms=i, sensitivity_db=20 + i) for i in range(1, 8)]
    unmeasured = make_layer("x", after_ms=None, sensitivity_db=None)

    said = Page(make_report(layers=[unmeasured, *layers]))["layers"]

    slowest, sensitive = said.split("Slowest")[1].split("# Layer")[0].split("Most sensitive")
    assert re.findall(r"n\d", slowest) == ["n7", "n6", "n5", "n4", "n3"]
    assert re.findall(r"n\d", sensitive) == ["n1", "n2", "n3", "n4", "n5"]
    assert "#8 n7 INT8 7.00 ms 25%" in slowest and "#2 n1 INT8 21.0 dB" in sensitive
    assert not re.search("Slowest|Most sensitive", Page(make_report(layers=[unmeasured]))["layers"])


def test_only_the_file_names_the_job_and_only_the_fragment_offers_to_copy():
    report = make_report(options={"name": "detector", "version": "v7"})

    page, fragment = Page(report), render_result(report, {}, embedded=True)

    assert "detector v7" in page["top"] and "data-copy" not in page.source
    assert "detector" not in fragment.partition("<nav")[0] and fragment.count("data-copy") == 2


def test_the_legend_of_the_candidates_has_the_original():
    assert "original portable native delivered over budget" in Page(make_report())["candidates"]


def test_an_sqnr_that_was_not_measured_is_not_called_identical():
    page = Page(labels_only_report())

    assert "identical" not in page.source
    assert "Agreement 97.5%" in page["top"]
    assert "SQNR no float output not measured" in page["fidelity"]
