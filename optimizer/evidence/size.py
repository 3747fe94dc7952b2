"""Says when a format that is chosen for its size gained none."""

from collections.abc import Iterator

from optimizer.quantization.plan import Format
from optimizer.report import Summary


def size_warnings(summary: Summary, lossy_format: Format) -> Iterator[str]:
    if lossy_format != "int8" and summary.outcome == "quantized" and summary.size_ratio >= 1:
        yield (
            f"The {lossy_format.upper()} model is no smaller than the original: "
            f"{summary.size_ratio:.0%} of its size. The layers show which weights stay in float."
        )
