"""One scene in every layout. An object is a row of corners, a score and a class."""

import numpy as np
import pytest
from scipy.special import logit

from fusewright.optimizer.errors import InvalidOptionsError
from tests.graphs import normal

ANCHORS = 40


def scene(count):
    rows = [[100 * n + 50, 60, 100 * n + 90, 100, 0.9 - n / 20, n % 3] for n in range(count)]
    return np.float32(rows).reshape(-1, 6)


def centres(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def raw(objects, classes=3):
    """Before NMS: each object twice, a little apart, among anchors that hold nothing."""
    rows = np.tile(np.float32([300, 300, 320, 330, 0.01, 1]), (ANCHORS, 1))
    rows[: 2 * len(objects)] = np.vstack([objects, objects + np.float32([2, 2, 2, 2, -0.1, 0])])
    is_class = np.arange(classes) == rows[:, 5:]
    return rows[:, :4], np.where(is_class, rows[:, 4:5], np.float32(0.001))


def yolo_v5(objects):
    corners, scores = raw(objects)
    objectness = scores.max(axis=1, keepdims=True)
    return {"y": np.hstack([centres(corners), objectness, 0.99 * scores / objectness])[None]}


def yolo_v8(objects):
    corners, scores = raw(objects)
    return {"y": np.hstack([centres(corners), scores]).T[None]}


def yolo_v10(objects):
    return {"y": np.pad(objects, [(0, ANCHORS - len(objects)), (0, 0)])[None]}


def ssd(objects):
    """With the background there are four classes, so the scores are shaped like boxes."""
    corners, scores = raw(objects)
    with_background = np.hstack([1 - scores.sum(axis=1, keepdims=True), scores])
    return {"a": with_background[None], "b": corners[None] / 1000}


def detr(objects):
    corners, scores = raw(objects)
    logits = np.log(np.hstack([scores, 1 - scores.sum(axis=1, keepdims=True)])) + 3
    return {"a": logits[None], "b": centres(corners)[None] / 1000}


def rt_detr(objects):
    corners, scores = raw(objects, classes=5)
    return {"a": logit(scores)[None], "b": centres(corners)[None] / 1000}


def classes_first(objects):
    corners, scores = raw(objects)
    return {"a": corners[None], "b": scores.T[None]}


def after_nms(objects):
    return {"a": objects[:, :4], "b": objects[:, 5].astype(np.int64), "c": objects[:, 4]}


def batched_after_nms(objects):
    count = np.float32([len(objects)])
    return {
        "a": objects[None, :, 5],
        "b": objects[None, :, 4],
        "c": objects[None, :, :4],
        "n": count,
    }


def mmdetection(objects):
    return {"a": objects[None, :, :5], "b": objects[None, :, 5].astype(np.int64)}


def one_table(objects):
    return {"y": objects}


FIXED_SIZE = [yolo_v5, yolo_v8, yolo_v10, ssd, detr, rt_detr, classes_first]
LAYOUTS = [*FIXED_SIZE, after_nms, batched_after_nms, mmdetection, one_table]


def f1(measured, layout, want, got):
    return measured(list(map(layout, want)), list(map(layout, got)), "detection")["box_f1"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("counts", [(0, 4, 6, 1), (4, 4), (6, 6)], ids=str)
def test_a_box_that_moved_away_is_one_miss_and_one_false_alarm(measured, layout, counts):
    want = [scene(count) for count in counts]
    got = [objects + np.float32([1, 1, 1, 1, -0.02, 0]) for objects in want]
    got[1][0, [1, 3]] += 30
    assert f1(measured, layout, want, got) == pytest.approx(1 - 1 / sum(counts))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lost_invented_and_relabelled_boxes(measured, layout):
    relabelled = scene(3)
    relabelled[0, 5] = 2
    want, got = [scene(2), scene(0), scene(3)], [scene(0), scene(1), relabelled]
    assert f1(measured, layout, want, got) == pytest.approx(2 * 2 / (5 + 4))


@pytest.mark.parametrize("layout", FIXED_SIZE)
def test_every_image_of_a_batch_counts(measured, layout):
    def batch(images):
        runs = list(map(layout, images))
        return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}

    assert f1(measured, batch, [[scene(2), scene(3)]], [[scene(2), scene(1)]]) == 2 * 3 / (5 + 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_detection_at_all_is_no_evidence(assess, layout):
    runs = [layout(scene(0))] * 2
    estimate = assess(runs, runs, "detection").fidelity.metrics["box_f1"]
    assert (estimate.value, estimate.interval) == (1, (0, 1))


def test_nan_boxes_match_nothing(measured):
    assert f1(measured, one_table, [scene(3)], [scene(3) * [np.nan, 1, 1, 1, 1, 1]]) == 0


@pytest.mark.parametrize(
    "outputs",
    [
        {"logits": normal(1, 1000)},
        {"tokens": normal(1, 12, 64)},
        {"offsets": normal(1, 50, 4), "scores": abs(normal(1, 50, 2)) / 10},
        {
            "y": np.dstack(
                [
                    normal(1, 200, 4, scale=0.3) + np.r_[0.5, 0.5, 1.5, 1.5],
                    np.full((1, 200, 2), 0.6),
                ]
            )
        },
    ],
    ids=["classifier", "encoder", "boxes not decoded", "raw YOLOX"],
)
def test_what_holds_no_boxes_is_refused(judge_for, outputs):
    with pytest.raises(InvalidOptionsError, match="box_f1 needs decoded boxes"):
        judge_for([outputs], "detection")
