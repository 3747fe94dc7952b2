import numpy as np
import pytest
from scipy.special import expit


def mask(width, classes=2, height=8):
    """Class 1 fills this many of ten columns; class 2, if there is one, the last two."""
    pixels = np.zeros((1, height, 10), np.int64)
    pixels[..., :width], pixels[..., 8:] = 1, 2 if classes > 2 else 0
    return pixels


def nhwc(pixels, classes):
    return np.eye(classes, dtype=np.float32)[pixels] - 0.3


def nchw(pixels, classes):
    return nhwc(pixels, classes).transpose(0, 3, 1, 2)


def iou(measured, want, got):
    return measured(want, got, "segmentation")["mask_iou"]


@pytest.mark.parametrize(
    "encode",
    [
        lambda m: nchw(m, 3),
        lambda m: nhwc(m, 3),
        lambda m: nchw(m, 150),
        lambda m: nhwc(m, 150),
        lambda m: m,
        lambda m: m[:, None].astype(np.float32),
    ],
    ids=["NCHW", "NHWC", "many classes first", "many classes last", "indices", "float indices"],
)
def test_classes_are_averaged(measured, encode):
    want, got = (encode(mask(width, 3, height=10)) for width in (4, 2))
    assert iou(measured, [want], [got]) == pytest.approx((4 / 6 + 2 / 4 + 1) / 3)


@pytest.mark.parametrize(
    "encode",
    [
        lambda m: nchw(m, 2),
        lambda m: nhwc(m, 2),
        lambda m: m[:, None] - 0.5,
        lambda m: expit(m[..., None] - 0.5),
        lambda m: m.astype(np.uint8),
        lambda m: m.astype(bool),
    ],
    ids=["NCHW", "NHWC", "logit", "probability", "integer", "bool"],
)
def test_of_two_classes_only_the_object_counts(measured, encode):
    assert iou(measured, [encode(mask(4))], [encode(mask(2))]) == 0.5


def test_axes_whose_size_varies_are_spatial(measured):
    want, got = ([nchw(mask(w, 3, h), 20)[..., : 9 + h // 6] for h in (5, 6)] for w in (4, 2))
    assert iou(measured, want, got) == pytest.approx((4 / 6 + 2 / 4 + 1) / 3)


def test_a_stray_pixel_is_no_lost_class(measured):
    want = mask(4, 3, height=1000)
    got = want.copy()
    got[0, 0, 0] = 7
    assert 0.99 < iou(measured, [want], [got]) < 1


def test_empty_masks_match_and_other_shapes_do_not(measured):
    assert iou(measured, [mask(0)], [mask(0)]) == 1
    assert iou(measured, [mask(4)], [mask(0)]) == 0
    assert iou(measured, [mask(4)], [mask(4, height=3)]) == 0
