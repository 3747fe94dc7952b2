"""Which metrics judge a model. A new metric is one file, and one line in OF_TASK."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.measure.metrics.agreement import same_rows, same_values, top_class
from fusewright.optimizer.measure.metrics.box_f1 import box_f1
from fusewright.optimizer.measure.metrics.cosine import cosine
from fusewright.optimizer.measure.metrics.mask_iou import mask_iou
from fusewright.optimizer.measure.metrics.metric import NOISE_OF, CustomMetric, Metric, Tally
from fusewright.optimizer.measure.metrics.ranks import beside_rank_correlation, rank_correlation
from fusewright.optimizer.measure.metrics.spectral import on_length, spectral_distance
from fusewright.optimizer.measure.metrics.tokens import kl_divergence, on_next_tokens
from fusewright.optimizer.measure.metrics.word_errors import on_true_transcripts, word_error_rate
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.rows import Rows
from fusewright.optimizer.options import Task
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.readouts import LOG_PROBABILITIES, TRANSCRIPT


class _TaskMetric(NamedTuple):
    name: str
    fit: Callable[[Reference], Metric | None]
    """None where the outputs don't suit it."""
    needs: str
    beside: Callable[[Reference], list[Metric]] = lambda reference: []


_BOXES = "decoded boxes (N, 4) beside scores, or one output of (N, 6), (N, 5 + C) or (4 + C, N)"
_SCORES = "a score for each of a query's passages"
_TRANSCRIBER = "transcripts, from an encoder with its decoder, or a CTC model with its vocab.json"

OF_TASK: dict[Task, _TaskMetric] = {
    "classification": _TaskMetric("agreement", top_class, "a float output of class scores"),
    "embedding": _TaskMetric("cosine", cosine, "a float output of vectors"),
    "segmentation": _TaskMetric("mask_iou", mask_iou, "an output with a height and a width"),
    "detection": _TaskMetric("box_f1", box_f1, _BOXES),
    "ranking": _TaskMetric("rank_correlation", rank_correlation, _SCORES, beside_rank_correlation),
    "text-generation": _TaskMetric("kl", kl_divergence, "logits", on_next_tokens),
    "speech-recognition": _TaskMetric("wer", word_error_rate, _TRANSCRIBER, on_true_transcripts),
    "audio-synthesis": _TaskMetric("spectral_db", spectral_distance, "a waveform", on_length),
}
# A model with one of these readings gets that task's metrics, whatever its own task is.
_IMPLIED: dict[str, Task] = {LOG_PROBABILITIES: "text-generation", TRANSCRIPT: "speech-recognition"}
_BUILT_IN = {"sqnr_db", "top1", "top1_drop", *(entry.name for entry in OF_TASK.values())}


@np.errstate(all="ignore")
def choose_metrics(
    task: Task,
    limited: Collection[str],
    reference: Reference,
    custom: CustomMetric | None = None,
    rows: Sequence[Rows] = (),
    selected: Collection[str] = (),
) -> list[Metric]:
    """Agreement for each output that is not float, the task's metric, and any that has a limit.

    `selected` names the outputs that a selection leads to, and `rows` has those that list items.
    """
    own = [_own_metric(custom, reference)] if custom else []
    # A classifier's best few probabilities, one to a row, would pass for a single box.
    has_columns = any(
        (traits.rank or 0) > each.axis + 1 for each in rows for traits in each.outputs.values()
    )
    boxes = box_f1(reference) if has_columns or (rows and task == "detection") else None
    # Box F1 covers a detector's labels and counts, and allows for a score at the threshold.
    matched = {*selected} if boxes else {name for each in rows for name in each.outputs}
    plain = (n for n, each in reference.outputs.items() if not each.is_float and n not in matched)
    metrics = [*map(same_values, plain)]
    if boxes:
        metrics.append(boxes)
    if not boxes or "agreement" in limited:
        metrics += filter(None, (same_rows(each, task == "classification") for each in rows))
    # The search foresees a drop in top-1 from the agreement.
    limited = {"agreement" if name == "top1_drop" else name for name in limited}
    have = {metric.name for metric in metrics}
    tasks = {task, *(_IMPLIED[name] for name in reference.readings & _IMPLIED.keys())}
    for its_task, entry in sorted(OF_TASK.items(), key=lambda item: item[0] not in tasks):
        is_wanted = its_task in tasks or (entry.name in limited and entry.name not in have)
        if not is_wanted or (boxes and entry.name == boxes.name):
            continue
        if metric := entry.fit(reference):
            steers = its_task in tasks and entry.name in NOISE_OF
            metrics += [replace(metric, steers=steers), *entry.beside(reference)]
            have |= {each.name for each in metrics}
        elif entry.name not in have:
            example = next(iter(reference))
            found = ", ".join(f"'{name}' {list(example[name].shape)}" for name in reference.outputs)
            raise InvalidOptionsError(
                f"The metric {entry.name} needs {entry.needs}, but the outputs are {found}. "
                "Choose another task or limit, or pick the outputs with `outputs`."
            )
    return metrics + own


def _own_metric(custom: CustomMetric, reference: Reference) -> Metric:
    if custom.name in _BUILT_IN:
        raise InvalidOptionsError(f"'{custom.name}' is a built-in metric. Give yours another name.")

    def tally(want: Arrays, got: Arrays) -> Tally:
        wanted, given = ({name: each[name] for name in reference.outputs} for each in (want, got))
        score = float(custom.score(wanted, given))
        if not math.isfinite(score):
            raise InvalidOptionsError(
                f"The metric '{custom.name}' returned {score}. "
                "Make it return a finite number for every sample, also for identical outputs."
            )
        return score, 1

    return Metric(custom.name, tally)
