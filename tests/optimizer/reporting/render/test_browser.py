"""report.html in a real browser."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from fusewright.optimizer.reporting.render.page import render_html
from tests.optimizer.reporting.render.cases import full_report, make_graphs, odd_report
from tests.optimizer.reports import make_gate, make_layer
from tests.web.browsing import browser

__all__ = ["browser"]

PRECISIONS = ("fp32", "fp16", "int8", "int4")


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Nothing may be logged, and nothing requested but the file itself."""
    page, path, seen = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: seen.append(message.text))
    page.on("request", lambda request: seen.append(request.url))

    def show(report, width=1100, scheme="light"):
        path.write_text(render_html(report), "utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri())
        assert seen == [path.as_uri()]
        return page

    yield show
    page.close()


@pytest.mark.parametrize(
    ("build", "width", "scheme"),
    [
        (
            lambda: full_report(layers=[make_layer(p, precision=p) for p in PRECISIONS]),
            1100,
            "light",
        ),
        (lambda: odd_report(full_report(gate=make_gate(passed=False))), 360, "dark"),
    ],
    ids=["job", "odd names"],
)
def test_the_page_fits_its_window_and_axe_finds_nothing(show, build, width, scheme):
    page = show(build(), width, scheme)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")

    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert [found["id"] for found in Axe().run(page).response["violations"]] == []


def test_the_keyboard_reaches_the_end_of_a_thousand_steps(show):
    page = show(full_report(graphs=make_graphs(333) | {"native": None}))
    stop = page.locator(".overview a").last

    stop.focus()
    page.keyboard.press("Enter")

    step = page.locator(stop.get_attribute("href")).bounding_box()
    head, nav = (page.locator(each).bounding_box() for each in (".flow-head", ".contents"))
    assert nav["y"] + nav["height"] <= head["y"] < head["y"] + head["height"] <= step["y"] < 800
    # The rails are drawn apart from the boxes, and meet them only if both agree on a row's height.
    heights = {page.locator(each).first.bounding_box()["height"] for each in (".rails", ".steps")}
    assert heights == {30_000}


def test_a_narrow_window_shows_every_column_under_its_own_heading(show):
    page = show(full_report(gate=make_gate(passed=False)), 360)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")

    for table in page.locator(".scroll").all():
        assert table.evaluate("each => each.scrollWidth <= each.clientWidth")
        headings = table.locator("thead th").all_text_contents()
        cells = table.locator("tbody tr").first.locator("td:not(.index)")
        labels = cells.evaluate_all("all => all.map(each => each.dataset.label)")
        assert labels == headings[-len(labels) :]
    assert page.locator(".scroll").count() == 6


def test_a_whisker_stands_out_from_its_bar(show):
    bar = show(full_report()).locator("#latency g.native")

    casing, whisker = (
        bar.locator(each).first.evaluate("line => getComputedStyle(line).stroke")
        for each in (".casing", ".whisker")
    )

    assert casing == "rgb(255, 255, 255)" != whisker


def test_the_layers_sort_and_filter(show):
    layers = [
        make_layer("conv10", after_ms=0.5),
        make_layer("conv9", after_ms=None, precision="fp32"),
        make_layer("head", after_ms=12.0),
    ]
    section = show(full_report(layers=layers)).locator("#layers")

    def shown():
        return section.locator("tbody tr:visible th").all_inner_texts()

    heading = section.get_by_role("columnheader", name="After")
    for order in (["head", "conv10", "conv9"], ["conv10", "head", "conv9"]):
        heading.click()
        assert shown() == order
    section.get_by_label("Sort by").select_option(label="Layer, ascending")
    assert shown() == ["conv9", "conv10", "head"]
    section.get_by_label("Filter the layers").fill("CONV1")
    assert shown() == ["conv10"]
    section.get_by_label("Filter the layers").clear()
    section.get_by_label("Show only").select_option("FP32")
    assert (shown(), section.get_by_label("Rows shown").inner_text()) == (["conv9"], "1 of 3")
