import json
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from fusewright.optimizer.intake import limits, preprocess
from fusewright.optimizer.options import Preprocess
from tests.optimizer.intake.support import labels_of, passing, picture, stacked, zipped

PHOTO = np.random.default_rng(0).integers(0, 256, (301, 403, 3), np.uint8)
RAW = Preprocess(std=1 / 255)
SMALL = passing("float[N, 3, 4, 6] x")
THREE_CLASSES = """g (float[N, 3, 4, 6] x) => (float[N, 3] y) {
    y = ReduceMean<axes = [2, 3], keepdims = 0>(x) }"""
BEST_CLASS = """g (float[N, 3, 4, 6] x) => (int64[N] y) {
    scores = ReduceMean<axes = [2, 3], keepdims = 0>(x)
    y = ArgMax<axis = 1, keepdims = 0>(scores) }"""
FLAT = picture(np.full((4, 6, 3), (200, 100, 50), np.uint8))


def tensor(desk, declared, option, content=None):
    return stacked(desk.read(passing(f"{declared} x"), "a", content or picture(PHOTO), option))


def test_imagenet_scales_the_short_side_to_256_and_crops_224(desk):
    scaled = np.asarray(Image.fromarray(PHOTO).resize((342, 256), Image.Resampling.BILINEAR))
    expected = (scaled[16:240, 59:283] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    found = tensor(desk, "float[N, 3, H, W]", "imagenet")
    np.testing.assert_allclose(found[0].transpose(1, 2, 0), expected, atol=1e-5)


def test_inception_on_a_channels_last_model(desk):
    scaled = np.asarray(Image.fromarray(PHOTO).resize((299, 299), Image.Resampling.BICUBIC))
    found = tensor(desk, "float[?, ?, ?, 3]", "inception")
    np.testing.assert_allclose(found[0], scaled / 127.5 - 1, atol=1e-5)


def test_a_presets_mean_and_std_follow_their_colours(desk):
    rgb = tensor(desk, "float[N, 3, 4, 6]", "imagenet")
    bgr = tensor(desk, "float[N, 3, 4, 6]", Preprocess(preset="imagenet", channel_order="bgr"))
    np.testing.assert_array_equal(bgr, rgb[:, ::-1])


def test_yolo_letterboxes(desk):
    found = tensor(desk, "float[1, 3, 12, 12]", "yolo", FLAT) * 255
    assert found[0, 0, :, 5].round().tolist() == [114] * 2 + [200] * 8 + [114] * 2


def test_scaling_only_the_kept_part_gives_the_same_picture(desk, monkeypatch):
    whole = tensor(desk, "uint8[1, 32, 32, 3]", Preprocess(crop=0.9))
    monkeypatch.setattr(preprocess, "_MOST_SCALED_PIXELS", 0)
    part = tensor(desk, "uint8[1, 32, 32, 3]", Preprocess(crop=0.9))
    assert np.abs(whole.astype(int) - part).max() <= 1


@pytest.mark.parametrize(
    ("declared", "option", "shape", "pixel"),
    [
        ("uint8[1, 4, 6, 3]", None, (1, 4, 6, 3), [200, 100, 50]),
        ("float[3, 1, 1]", RAW, (3, 1, 1), [200, 100, 50]),
        ("float[N, 1, 2, 2]", RAW, (1, 1, 2, 2), [124] * 3),
        ("float[N, 5, 5]", RAW, (1, 5, 5), [124] * 3),
        ("float[]", Preprocess(size=(1, 2), std=1 / 255), (1, 3, 1, 2), [200, 200, 100]),
        (
            "float[N, 3, 1, 1]",
            Preprocess(channel_order="bgr", mean=[10 / 255, 0, 0], std=1 / 255),
            (1, 3, 1, 1),
            [40, 100, 200],
        ),
    ],
)
def test_layouts_and_fields(desk, declared, option, shape, pixel):
    found = tensor(desk, declared, option, FLAT)
    assert found.shape == shape
    np.testing.assert_allclose(found.ravel()[:3], pixel, atol=1e-3)


@pytest.mark.parametrize(
    ("image", "file_format", "colour"),
    [
        (Image.new("L", (6, 4), 90), "JPEG", [90, 90, 90]),
        (Image.new("RGBA", (6, 4), (200, 100, 50, 128)), "PNG", [200, 100, 50]),
        (Image.new("CMYK", (6, 4), (55, 155, 205, 0)), "JPEG", [200, 100, 50]),
        (Image.new("I;16", (6, 4), 90 * 257), "PNG", [90, 90, 90]),
        (Image.new("F", (6, 4), 0.2), "TIFF", [51, 51, 51]),
        (Image.new("RGB", (6, 4), (200, 100, 50)), "GIF", [200, 100, 50]),
        (Image.new("RGB", (6, 4), (200, 100, 50)), "BMP", [200, 100, 50]),
        (Image.new("RGB", (6, 4), (200, 100, 50)), "WEBP", [200, 100, 50]),
        (Image.new("RGB", (6, 4), (200, 100, 50)), "PPM", [200, 100, 50]),
    ],
)
def test_colour_modes_and_formats(desk, image, file_format, colour):
    found = tensor(desk, "float[1, 3, 4, 6]", RAW, picture(image, file_format))
    np.testing.assert_allclose(found[0, :, 0, 0], colour, atol=2.01)


def test_exif_rotation(desk):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = picture(np.rot90(PHOTO[:4, :6]), exif=exif)
    np.testing.assert_array_equal(
        tensor(desk, "uint8[1, 4, 6, 3]", None, content)[0], PHOTO[:4, :6]
    )


LOOSE = ["a.png", "b.png", "c.png"]
FOLDERS = ["set/cat/1.png", "set/dog/1.png", "set/eel/1.png"]


@pytest.mark.parametrize(
    ("images", "others", "labels"),
    [
        (FOLDERS, {"__MACOSX/set/cat/._1.png": "x"}, [0, 1, 2]),
        (["0/a.png", "2/b.png"], {}, [0, 2]),
        (FOLDERS[:2], {"classes.txt": "dog\neel\ncat\n"}, [2, 0]),
        (FOLDERS[:2], {"labels.json": json.dumps(["dog", "eel", "cat"])}, [2, 0]),
        (FOLDERS, {"labels.csv": "cat/1.png,2\ndog/1.png,0\neel/1.png,1"}, [2, 0, 1]),
        (LOOSE, {"labels.csv": "label;filename\n1;c.png\n2;a.png\n0;b.png"}, [2, 0, 1]),
        (LOOSE, {"labels.csv": "id,class\na,eel\nb,cat\nc,dog"}, [2, 0, 1]),
        (LOOSE, {"labels.txt": "c.png 1\na.png 2\nb.png 0\n"}, [2, 0, 1]),
        (LOOSE, {"labels.txt": "2\n0\n1\n"}, [2, 0, 1]),
        (LOOSE, {"labels.json": json.dumps({"a.png": 2, "b.png": 0, "c.png": 1})}, [2, 0, 1]),
        (FOLDERS, {"labels.txt": "/d/eel/1.png 1\n/d/cat/1.png 2\n/d/dog/1.png 0"}, [2, 0, 1]),
        (FOLDERS, {"labels.csv": "id,class\ncat/1,2\ndog/1,0\neel/1,1"}, [2, 0, 1]),
        (["1.png", "dog/1.png"], {"labels.txt": "dog/1.png 2\n1.png 1"}, [1, 2]),
        (FOLDERS, {"labels.json": json.dumps({"dog": 0, "eel": 1, "cat": 2})}, [2, 0, 1]),
        (FOLDERS[:2], {"classes.txt": "dog 0\neel 1\ncat 2\n"}, [2, 0]),
        (["0/a.png", "2/b.png"], {"labels.txt": "0\n1\n2\n"}, [0, 2]),
        (["10/a.png", "10/b.png", "30/c.png"], {"classes.txt": "30\n20\n10\n"}, [2, 2, 0]),
        (LOOSE, {"labels.csv": "file,class_id,fold\na.png,2,0\nb.png,0,0\nc.png,1,0"}, [2, 0, 1]),
        (LOOSE, {"labels.csv": "id,img,y,w\nb,a.png,2,1\nc,b.png,0,1\na,c.png,1,1"}, [2, 0, 1]),
        (LOOSE, {"labels.csv": "a.png,2.0\nb.png,2\nc.png,1.0"}, [2, 2, 1]),
        (LOOSE, {"labels.txt": "label\n2\n0\n1\n"}, [2, 0, 1]),
        *(
            (FOLDERS[:2], {name: text}, [2, 0])
            for name, text in [
                ("classes.csv", "name\ndog\neel\ncat\n"),
                ("classes.txt", "Class name\ndog\neel\ncat\n"),
                ("classes.csv", "class_id,name,colour\n2,cat,red\n0,dog,tan\n"),
                ("classes.tsv", "0\tdog\n1\teel\n2\tcat\n"),
                ("labels.txt", "2 cat\n0 dog\n1 sea eel\n"),
                ("labels.txt", "0: dog\n1: eel\n2: cat\n"),
                ("labels.json", '{"0": "dog", "1": "eel", "2": "cat"}'),
            ]
        ),
        (["cafe\u0301.png", "b.png"], {"labels.csv": "caf\xe9.png,1\nb.png,2"}, [2, 1]),
        (["caf\xe9.png", "b.png"], {"labels.txt": "cafe\u0301.png 1\nb.png 2"}, [2, 1]),
        (["e\u0301mu/1.png", "fox/1.png"], {"classes.txt": "fox\nowl\n\xe9mu"}, [2, 0]),
        (["e\u0301mu/1.png", "fox/1.png", "owl/1.png"], {}, [2, 0, 1]),
        (["Bus 7/1.png", "Bus 9/1.png"], {"classes.txt": "Bus 9\nBus 8\nBus 7"}, [2, 0]),
        (LOOSE, {}, None),
        (["train/a.png", "val/b.png"], {}, None),
    ],
)
def test_labels(desk, images, others, labels):
    found = desk.read(THREE_CLASSES, "s.zip", zipped(dict.fromkeys(images, FLAT) | others), RAW)
    assert labels_of(found) == labels and not found.warnings


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("labels.txt", "cat/1.png 2\ndog/1.png 0", "label belongs to 'set/eel/1.png'"),
        ("labels.txt", "1.png 2", "label belongs to 'set/dog/1.png'"),
        ("labels.txt", "cat/1.png 2\ncat/1.png 0", "label belongs to 'set/cat/1.png'"),
        ("labels.json", '{"dog": 0, "cat": 1}', "names none of the images"),
        ("labels.csv", "file,breed,fold\ncat/1.png,2,0", "labels in 'breed', 'fold'"),
        ("labels.csv", "cat/1.png,2,0", "Name one column 'label'"),
        ("classes.txt", "cat\ndog\neel\ncat", "more than one index"),
        ("labels.json", '{"cat": 0, "dog": 1, "eel": 2, "cat": 1}', "repeats a key, 'cat'"),
    ],
)
def test_labels_are_never_guessed_or_passed_over(desk, name, text, words):
    files = dict.fromkeys(FOLDERS, FLAT) | {name: text}
    assert words in desk.refusal(desk.read, THREE_CLASSES, "s", files, RAW)


@pytest.mark.parametrize(
    ("graph", "words"),
    [(THREE_CLASSES, "the model has 3"), (BEST_CLASS, "the model does not show how many it has")],
)
def test_folders_for_only_some_classes_give_no_labels(desk, graph, words):
    found = desk.read(graph, "s", dict.fromkeys(FOLDERS[1:], FLAT), RAW)
    assert labels_of(found) is None and f"2 classes and {words}" in found.warnings[0]


@pytest.mark.parametrize(
    ("graph", "files", "option", "words"),
    [
        (SMALL, {}, None, "invalid_options: The samples are images"),
        (SMALL, {}, Preprocess(size=8), "expected [N, 3, 4, 6], found 8 by 8"),
        (SMALL, {}, Preprocess(mean=[0, 1]), "`preprocess.mean`"),
        (passing("float[N, 3, H, W] x"), {}, RAW, "Give `preprocess.size`"),
        (passing("float[N, 4] x"), {}, RAW, "1 or 3 channels"),
        (SMALL, {"b.png": FLAT[:50]}, RAW, "'b.png' in 's' is truncated or damaged"),
        (SMALL, {"b.jpg": b""}, RAW, "'b.jpg' in 's' is truncated or damaged"),
        (SMALL, {"b.png": FLAT, "labels.csv": "a.png,1"}, RAW, "no label for 'b.png'"),
        (SMALL, {"labels.json": "\n"}, RAW, "holds no labels"),
        (SMALL, {"labels.json": "-7"}, RAW, "holds no labels"),
        (SMALL, {"labels.csv": "z.png,1"}, RAW, "names none of the images"),
    ],
)
def test_refusals(desk, graph, files, option, words):
    assert words in desk.refusal(desk.read, graph, "s", {"a.png": FLAT} | files, option)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_pixel_limit_applies_before_decoding(desk, side):
    refusal = desk.refusal(desk.read, SMALL, "a.ppm", f"P6 {side} {side} 255\n", RAW)
    assert refusal.startswith("limit_exceeded") and f"{limits.PIXELS.most:,} pixels" in refusal


@pytest.mark.parametrize("text", ["animal\ncat\ndog\neel", "1 cat\n2 dog\n3 eel", "cat\ndog"])
def test_a_class_list_that_may_be_shifted_gives_no_labels(desk, text):
    files = dict.fromkeys(FOLDERS[:2], FLAT) | {"classes.txt": text}
    found = desk.read(THREE_CLASSES, "s", files, RAW)
    assert labels_of(found) is None and "classes and the model has 3" in found.warnings[0]


def test_a_class_list_serves_a_model_that_does_not_show_its_classes(desk):
    files = dict.fromkeys(FOLDERS[:2], FLAT) | {"classes.txt": "dog\neel\ncat"}
    assert labels_of(desk.read(BEST_CLASS, "s", files, RAW)) == [2, 0]


def test_labels_under_an_unknown_title_are_named(desk):
    found = desk.read(THREE_CLASSES, "s", {"a.png": FLAT, "labels.csv": "file,kind\na.png,2"}, RAW)
    assert labels_of(found) == [2] and "from the column 'kind'" in found.warnings[0]


def deep_colour_png(value):
    """Pillow writes no 16-bit colour."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(struct.pack(">B3H", 0, value, value, value)),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


DEEP = {
    "png": lambda value: picture(Image.new("I;16", (6, 4), value)),
    "tiff": lambda value: picture(Image.new("I;16", (6, 4), value), "TIFF"),
    "32-bit tiff": lambda value: picture(Image.new("I", (6, 4), value), "TIFF"),
    "pgm": lambda value: b"P5 1 1 65535\n" + value.to_bytes(2),
    "colour": deep_colour_png,
}


@pytest.mark.parametrize("save", DEEP.values(), ids=DEEP)
def test_deep_images_must_use_their_depth(desk, save):
    for bits in (10, 12, 14):
        refusal = desk.refusal(desk.read, SMALL, "s", {"a": save(2**bits - 1)}, RAW)
        assert f"nearly black: it uses only {bits} of its bits" in refusal
    found = desk.read(SMALL, "s", {"dark": save(4 * 257), "light": save(200 * 257)}, RAW)
    assert stacked(found)[:, 0, 0, 0].round().tolist() == [4, 200]


def test_a_declared_depth_is_followed(desk):
    found = tensor(desk, "float[1, 1, 1, 1]", RAW, b"P5 1 1 4095\n" + (4095).to_bytes(2))
    assert found.round().item() == 255


def test_negative_pixels_are_not_clipped(desk):
    content = picture(Image.new("F", (6, 4), -0.5), "TIFF")
    assert "pixels from -0.5" in desk.refusal(desk.read, SMALL, "a", content, RAW)


def test_labels_in_order_need_one_order(desk):
    files = {"2.png": FLAT, "10.png": FLAT, "labels.txt": "0\n1\n"}
    assert "before or after" in desk.refusal(desk.read, THREE_CLASSES, "s", files, RAW)
