import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fusewright.optimizer.intake import preprocess
from fusewright.optimizer.options import Preprocess
from tests.optimizer.intake.support import passing, picture, stacked

PHOTO = np.random.default_rng(0).integers(0, 256, (30, 43, 3), np.uint8)
ANY_SIZE = passing("float[N, 3, H, W] x")
DINO = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 16},
    "crop_size": {"height": 12, "width": 12},
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
VIT = {"image_processor_type": "ViTImageProcessorFast", "size": 8}
RESNET = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 14, "resample": 3}


def read(desk, settings, option=None, graph=ANY_SIZE, **others):
    files = {"preprocessor_config": settings, **others}
    paths = {f"{name}.json": desk.write(name, json.dumps(each)) for name, each in files.items()}
    source = replace(desk.source(graph), companions=paths)
    return desk.read(source, "a.png", picture(PHOTO), option)


def expected(size, resample, box=None):
    scaled = Image.fromarray(PHOTO).resize(size, Image.Resampling[resample]).crop(box)
    return np.asarray(scaled).transpose(2, 0, 1)[None] / 127.5 - 1


@pytest.mark.parametrize(
    ("settings", "option", "pixels"),
    [
        (DINO, None, expected((22, 16), "BICUBIC", (5, 2, 17, 14))),
        (DINO | {"crop_size": 19}, None, expected((22, 16), "BICUBIC", (1, -2, 20, 17))),
        (DINO | {"do_center_crop": False}, None, expected((22, 16), "BICUBIC")),
        (DINO, Preprocess(size=6), expected((11, 8), "BICUBIC", (2, 1, 8, 7))),
        (DINO, Preprocess(crop=1, resize="nearest"), expected((17, 12), "NEAREST", (2, 0, 14, 12))),
        (DINO, Preprocess(preset="inception", size=5), expected((5, 5), "BICUBIC")),
        (RESNET, None, expected((22, 16), "BICUBIC", (4, 1, 18, 15))),
        (RESNET | {"size": 384}, None, expected((384, 384), "BICUBIC")),
        (VIT | {"size": {"height": 4, "width": 6}, "resample": 4}, None, expected((6, 4), "BOX")),
        (VIT | {"do_resize": False}, None, expected((43, 30), "NEAREST")),
        (DINO, Preprocess(size=8, std=0.5), expected((8, 8), "BILINEAR") + 1),
        (VIT | {"do_rescale": False}, None, (expected((8, 8), "BILINEAR") + 1) * 255 - 1),
        (
            VIT | {"rescale_factor": 2 / 255, "do_normalize": False, "do_flip_channel_order": True},
            None,
            expected((8, 8), "BILINEAR")[:, ::-1] + 1,
        ),
    ],
)
def test_the_settings_are_followed_and_the_option_overrides_them(desk, settings, option, pixels):
    found = read(desk, settings, option)
    assert stacked(found).shape == pixels.shape and not found.warnings
    np.testing.assert_allclose(stacked(found), pixels, atol=1e-4)


def test_a_crop_beyond_the_edge_is_the_same_where_only_the_kept_part_is_scaled(desk, monkeypatch):
    monkeypatch.setattr(preprocess, "_MOST_SCALED_PIXELS", 0)
    pixels = expected((22, 16), "BICUBIC", (1, -2, 20, 17))
    np.testing.assert_allclose(stacked(read(desk, DINO | {"crop_size": 19})), pixels, atol=0.01)


@pytest.mark.parametrize(
    "files",
    [
        {"settings": {"size": 8}, "config": {"model_type": "vit"}},
        {"settings": DINO, "processor_config": {"image_processor": VIT}},
    ],
)
def test_the_oldest_and_the_newest_files(desk, files):
    found = read(desk, **files)
    np.testing.assert_allclose(stacked(found), expected((8, 8), "BILINEAR"), atol=1e-5)
    assert not found.warnings


@pytest.mark.parametrize(("declared", "mask"), [("N, H, W", (1, 14, 20)), ("N, 4, 4", (1, 4, 4))])
def test_detr_keeps_the_aspect_and_gets_a_mask(desk, declared, mask):
    size = {"shortest_edge": 16, "longest_edge": 20}
    settings = {"image_processor_type": "DetrImageProcessor", "size": size, "do_pad": True}
    graph = passing("float[N, 3, H, W] x", f"int64[{declared}] pixel_mask")
    found = read(desk, settings, graph=graph)
    assert stacked(found).shape == (1, 3, 14, 20) and not found.warnings
    assert stacked(found, "pixel_mask").tolist() == np.ones(mask).tolist()


@pytest.mark.parametrize(
    ("settings", "option", "graph", "words"),
    [
        (DINO | {"keep_aspect_ratio": True}, None, ANY_SIZE, "did not apply 'keep_aspect_ratio'"),
        (DINO | {"image_processor_type": "Odd"}, None, ANY_SIZE, "'Odd', which is not known"),
        (DINO, None, passing("float[N, 3, 6, 6] x"), "scaled the images to 6 by 6"),
        (VIT | {"size": "big"}, Preprocess(size=4), ANY_SIZE, "went by the option `preprocess`"),
        (VIT, Preprocess(frame=4), ANY_SIZE, "holds no sound"),
    ],
)
def test_what_is_not_followed_is_named(desk, settings, option, graph, words):
    (warning,) = read(desk, settings, option, graph).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (VIT | {"size": {"max_height": 4, "max_width": 4}}, "nor height and width in 'size'"),
        (VIT | {"resample": 9}, "has 9 for 'resample'"),
        (VIT | {"image_std": [1, 0, 1]}, "has [1, 0, 1] for 'image_std'"),
        ({"size": 8, "do_normalize": True}, "lacks 'image_mean'"),
        (VIT | {"size": 2**16}, "limit_exceeded"),
    ],
)
def test_refusals(desk, settings, words):
    assert words in desk.refusal(read, desk, settings)
