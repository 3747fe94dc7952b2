"""A comparison's stages in order: take in, judge, time, report."""

import math
import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from fusewright.optimizer import artifacts
from fusewright.optimizer.comparison.assemble import assemble_comparison
from fusewright.optimizer.comparison.measurements import measure_pair
from fusewright.optimizer.comparison.options import check_comparison_options
from fusewright.optimizer.comparison.pair import take_in_pair
from fusewright.optimizer.errors import OutOfMemoryError
from fusewright.optimizer.options import Options, parse_options
from fusewright.optimizer.process.output import check_folder
from fusewright.optimizer.process.progress import ProgressCallback, Tracker
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render.write import write_reports

File = str | PathLike[str]


def compare(
    a: File,
    b: File,
    out: File,
    *,
    evaluation: File | None = None,
    options: Options | Mapping[str, Any] | str | None = None,
    on_progress: ProgressCallback | None = None,
    deadline_s: float = math.inf,
) -> Report:
    """Judge model `b` against model `a`, and write the reports into `out`.

    `deadline_s` is when the caller will stop it: optional measurements then give way.
    Raises OptimizerError, whose `code` says what kind of failure it is. A failed gate is none.
    """
    options, samples = parse_options(options), Path(evaluation) if evaluation else None
    check_comparison_options(options)
    # Only the reports are written, so the models may lie in the same folder.
    check_folder(Path(out), artifacts.REPORTS, [Path(a), Path(b), samples])
    tracker = Tracker(on_progress)
    try:
        with tempfile.TemporaryDirectory(prefix="fusewright-") as scratch:
            pair = take_in_pair(
                Path(a), Path(b), samples, options, Path(scratch), tracker, deadline_s
            )
            measured, clock = measure_pair(pair), pair.job.clock
            # Layers and examples run both models again, though on fewer samples.
            clock.keep_back(clock.elapsed_s)
            report = assemble_comparison(pair, measured)
    except MemoryError as error:
        raise OutOfMemoryError(
            "The comparison ran out of memory. Give it more, or time at smaller shapes."
        ) from error
    write_reports(report, Path(out))
    tracker.advance(1.0, report.verdict)
    return report
