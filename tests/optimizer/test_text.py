import pytest

from fusewright.optimizer import text


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (text.MILLISECONDS.show(0.012345), "0.012 ms"),
        (text.MILLISECONDS.show(0.00042), "0.0004 ms"),
        (text.MILLISECONDS.show(12.345), "12.3 ms"),
        (text.MILLISECONDS.show(1234.6), "1,235 ms"),
        (text.MILLISECONDS.show(0), "0 ms"),
        (text.MILLISECONDS.show(None), "not measured"),
        (text.DECIBELS.show(-0.01), "0.0 dB"),
        (text.DECIBELS.show(149.9), "149.9 dB"),
        (text.DECIBELS.show(150), "identical"),
        (text.DECIBELS.span((150, 150)), ""),
        (text.DECIBELS.span((149.96, 150)), ""),
        (text.DECIBELS.span((143.21, 150)), "at least 143.2"),
        (text.Unit("", 4).span((0.99999, 1)), ""),
        (text.TIMES.full_span((1, 1)), ""),
        (text.TIMES.full_span((1.501, 1.502)), "within rounding"),
        (text.TIMES.span((1.234, 2)), "1.23 to 2.00"),
        (text.TIMES.span(None), ""),
        (text.file_size(999), "999 bytes"),
        (text.file_size(46_840_000), "46.8 MB"),
        (text.file_size(2_500_000_000), "2.50 GB"),
        (text.duration(4.26), "4.3 s"),
        (text.duration(59.99), "1 min 0 s"),
        (text.duration(134), "2 min 14 s"),
        (text.count(1, "layer"), "1 layer"),
        (text.count(1200, "layer"), "1,200 layers"),
        (text.series(["a"]), "a"),
        (text.series(["a", "b", "c"]), "a, b and c"),
        (text.printable("größe/層"), "größe/層"),
        (text.printable("a\tb\x9b\udcff"), r"a\tb\x9b\udcff"),
    ],
)
def test_wording(shown, expected):
    assert shown == expected


def test_many_inputs_of_one_shape_go_under_one_name():
    shapes = {"ids": [1, 8], **{f"past.{i}": [1, 3, 64] for i in range(60)}, "mask": [1, 8]}
    assert text.input_shapes([shapes]) == "ids [1, 8], past.0 and 59 more [1, 3, 64], mask [1, 8]"
