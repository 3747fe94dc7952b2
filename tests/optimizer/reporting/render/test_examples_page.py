"""The examples on the result page."""

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from pydantic import ValidationError

from fusewright.optimizer.report.examples import Example, Picture, Sound, Values
from fusewright.optimizer.reporting.examples import media
from fusewright.optimizer.reporting.render import examples
from fusewright.optimizer.reporting.render.page import render_result
from tests.optimizer.reporting.render.test_browser import browser, show
from tests.optimizer.reports import make_report

__all__ = ["browser", "show"]

ODD = "<script>alert(1)</script>" + "w" * 80


def report_with_every_kind():
    picture = media.picture(np.full((30, 40, 3), 90, np.uint8), is_rescaled=True)
    sound = media.sound(np.sin(np.arange(8000) / 5), 16_000, 20)
    mask = media.overlay(np.eye(4), ["#2f7bff"])
    box = {"corners": (0.25, 0.5, 0.75, 1), "label": ODD, "score": 0.9, "is_matched": False}
    passages = [{"number": n, "text": ODD, "rank": n, "score": 1} for n in (1, 2)]
    swapped = [each | {"rank": 3 - each["rank"]} for each in reversed(passages)]
    guesses = [{"label": label, "probability": 0.5} for label in (ODD, "dog")]
    drawn = {"differences": mask, "width": 4, "height": 4, "differing": 0.25}
    numbers = {"output": ODD, "start": 0, "size": 100}
    kinds = [
        ("transcripts", f"the cat {ODD}", f"the hat {ODD}", {}),
        ("continuations", "and so on", "", {}),
        ("sounds", sound, sound, {}),
        ("boxes", [box], [box | {"is_matched": True}], {}),
        ("masks", mask, mask, drawn | {"classes": [{"label": ODD, "colour": "#2f7bff"}]}),
        ("rankings", passages, swapped, {"passages": 9}),
        ("classes", guesses, guesses[::-1], {}),
        ("classes", guesses, [], {}),
        ("values", [1, 2], [1, None], numbers),
        ("values", [*range(20)], [None, *range(19)], numbers),
    ]
    given = {"picture": picture, "texts": [ODD], "truth": ODD}
    common = {"role": "worst", "name": ODD, "model": "model.onnx", "metric": "wer", "value": 5}
    return make_report(
        examples=[
            Example(
                **common,
                row=(2, 4),
                input=given | {"sound": sound if kind == "transcripts" else None},
                outputs={"kind": kind, "original": original, "optimized": optimized, **more},
            )
            for kind, original, optimized, more in kinds
        ]
    )


def test_every_kind_is_shown_as_text_and_without_inline_style():
    html = render_result(report_with_every_kind(), {})

    assert "<script>alert" not in html and " style=" not in html
    for said in (
        *("<del>cat</del>", "<ins>hat</ins>", "the first 0.5 s of 20.0 s", "1 box, 1 lost"),
        *('x="10.0" y="15.0" width="20.0" height="15.0"', "25% of the pixels differ", "up 1"),
        *("input tensor, rescaled", "Values 0 to 19 of 100", "Word error rate 5.0%", "row 2 of 4"),
    ):
        assert said in html


@pytest.mark.parametrize(("width", "scheme"), [(1100, "dark"), (360, "light")])
def test_they_fit_the_window_and_play_and_axe_finds_nothing(show, width, scheme):
    page = show(report_with_every_kind(), width, scheme)

    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert [each["id"] for each in Axe().run(page, "#examples").response["violations"]] == []
    assert page.locator("#examples img").first.evaluate("each => each.naturalWidth") == 40
    length = """each => each.readyState ? each.duration : new Promise((resolve, reject) => {
        each.onloadedmetadata = () => resolve(each.duration); each.onerror = reject })"""
    assert page.locator("audio").first.evaluate(length) == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize(
    ("original", "optimized", "changed"),
    [
        ("the cat sat down", "the hat sat", [["cat", "down"], ["hat"]]),
        ("今天天气很好", "今天天汽很好", [["气"], ["汽"]]),
        ("", "a word", [[], ["a word"]]),
    ],
)
def test_a_diff_marks_words_and_keeps_each_text(original, optimized, changed):
    sides = examples.word_diff(original, optimized)

    assert [[run.text for run in side if run.is_changed] for side in sides] == changed
    assert ["".join(run.space + run.text for run in x) for x in sides] == [original, optimized]


def test_a_plot_has_one_scale_and_leaves_gaps():
    values = Values(output="y", start=0, size=3, original=[0, 1, 2], optimized=[4, None, 2])

    plot = examples.plot(values)

    assert (plot.low, plot.high) == ("0", "4")
    assert plot.original == "M0.0 160.0h0L500.0 120.0L1000.0 80.0"
    assert plot.optimized == "M0.0 0.0h0M1000.0 80.0h0"
    assert examples.difference(values).optimized == [4, None, 0]


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/a.png",
        "data:image/svg+xml;base64,AAAA",
        'data:image/png;base64,AAAA" onerror="',
        "data:image/png;base64,AAAA\n",
        "data:audio/mpeg;base64," + "A" * 200_000,
    ],
    ids=["remote", "svg", "quote", "line", "long"],
)
def test_only_a_small_data_url_is_taken(url):
    with pytest.raises(ValidationError, match="url"):
        Picture(url=url, width=1, height=1, is_rescaled=False)
    with pytest.raises(ValidationError, match="url"):
        Sound(url=url, seconds=1, kept_seconds=1)
