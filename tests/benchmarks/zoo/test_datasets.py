import numpy as np
import pytest
from PIL import Image

from benchmarks.zoo.datasets import ImageFormat, read_images, read_rows


def test_images_are_cropped_normalized_and_labelled_by_name(tmp_path):
    (tmp_path / "evaluation").mkdir()
    image = Image.new("RGB", (60, 20), "blue")
    image.paste("red", (20, 0, 40, 20))
    for name in ("007_a.png", "12.PNG"):
        image.save(tmp_path / "evaluation" / name)
    (tmp_path / "evaluation" / "notes.txt").touch()

    arrays = read_images(tmp_path, "evaluation", ImageFormat(6, 4, crop=0.5), labelled=True)

    assert arrays["labels"].tolist() == [7, 12]
    assert (arrays["input"].shape, arrays["input"].dtype) == ((2, 3, 4, 6), np.float32)
    assert arrays["input"].mean(axis=(0, 2, 3)).tolist() == [1, -1, -1]


def test_an_image_without_a_class_index_is_named(tmp_path):
    (tmp_path / "evaluation").mkdir()
    (tmp_path / "evaluation" / "cat.jpg").touch()
    with pytest.raises(ValueError, match=r"cat\.jpg has no class index"):
        read_images(tmp_path, "evaluation", ImageFormat(4, 4), labelled=True)


def test_a_row_ends_in_its_label(tmp_path):
    path = tmp_path / "rows.tsv"
    path.write_text("good\tfilm\t1\n\ndull\t0\n")
    assert read_rows(path) == [("good\tfilm", 1), ("dull", 0)]
    path.write_text("fine\t1\nsentence\tlabel\n")
    with pytest.raises(ValueError, match="line 2 of"):
        read_rows(path)
