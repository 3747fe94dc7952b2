import re
from html.parser import HTMLParser

from optimizer.render.page import render_html
from tests.optimizer.render.cases import ODD_NAME_AS_SHOWN, leaks_python, odd_report, sparse_reports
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
        if tag not in ("meta", "link"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if "body" in self._open:
            self._text.setdefault(self._section, []).append(data)

    def __getitem__(self, section):
        return " ".join(" ".join(self._text[section]).split())


def test_the_page_is_one_file_without_scripts():
    page = Page(make_report())

    ids = {f"#{attrs['id']}" for _, attrs in page.tags if "id" in attrs}
    links = {attrs["href"] for _, attrs in page.tags if "href" in attrs}
    assert links == ids | {"data:,"}
    assert not re.search(r"<script|src=|url\(|@import|://", page.source)


def test_each_section_states_its_evidence():
    page = Page(make_report())

    assert "Gate passed 1 warning model.onnx runs 2.00x faster" in page["top"]
    assert "Speed-up of model.onnx 2.00x 95% interval 1.94 to 2.06" in page["top"]
    assert "min_agreement at least 95% 97.5% passed" in page["result"]
    assert "Only 60 samples" in page["result"]
    assert "model.native.onnx 9.60 ms · 2.50x" in page["latency"]
    assert "2.00x 1.94 to 2.06 12.0 ms p95 13.2 ms 24.6 dB 24.2 to 25.0" in page["candidates"]
    assert "Worst samples sample 17 19.6 dB" in page["fidelity"]
    assert "head It is slower in INT8. Gemm FP32 31.0 dB 38.5 dB 2.20 ms 1.10 ms" in page["layers"]
    assert "2 applied 1 declined" in page["fusions"]
    assert "another reader. branch.norm" in page["fusions"]
    assert "stem Conv+Relu exact 1 step yes 1.08 ms 0.900 ms 1.20x passed" in page["native"]
    assert "register_custom_ops_library" in page["usage"]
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

    assert "Gate failed 1 warning Noisy timing" in page["top"]
    assert "at least 99% 97.5% failed" in page["result"]
    assert "left out Outputs moved." in page["fusions"]
    assert "applied" not in page["fusions"]
    assert "1 of 2 kernels passed" in page["native"]
    assert "Result late Sums differ. Conv+Relu wrong" in page["native"]
    assert "native" not in page["usage"]


def test_names_stay_text():
    page = Page(odd_report())

    assert all(attrs.get("id") != "x" for _, attrs in page.tags)
    assert not re.search("[\x00\x1b\u202e\uffff]", page.source)
    for section in ("top", "result", "latency", "candidates", "layers", "fusions", "native"):
        assert ODD_NAME_AS_SHOWN in page[section]


def test_anything_may_be_null_or_empty():
    for report in sparse_reports():
        assert not leaks_python(render_html(report))


def test_every_one_of_hundreds_of_layers_is_listed():
    page = Page(make_report(layers=[make_layer(f"layer{index}") for index in range(300)]))

    assert "300 layers with weights, 300 in INT8" in page["layers"]
    assert "300 layer299 Conv" in page["layers"]
