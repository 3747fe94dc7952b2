"""Which metrics judge a model. A new metric is one file, and one line in OF_TASK."""

from collections.abc import Collection

from optimizer.errors import InvalidOptionsError
from optimizer.measure.metrics.agreement import TOP_CLASS, discrete_outputs, same_values
from optimizer.measure.metrics.box_f1 import BOX_F1
from optimizer.measure.metrics.cosine import COSINE
from optimizer.measure.metrics.mask_iou import MASK_IOU
from optimizer.measure.metrics.metric import CustomMetric, Metric
from optimizer.measure.reference import Arrays
from optimizer.options import Task

OF_TASK: dict[Task, Metric] = {
    "classification": TOP_CLASS,
    "embedding": COSINE,
    "segmentation": MASK_IOU,
    "detection": BOX_F1,
}


def choose_metrics(
    task: Task, limited: Collection[str], example: Arrays, custom: CustomMetric | None = None
) -> list[Metric]:
    """The task's metric and any that has a limit. Of several with one name, the worst counts."""
    metrics = [same_values(name) for name in discrete_outputs(example)]
    # The search foresees a drop in top-1 from the agreement.
    limited = {"agreement" if name == "top1_drop" else name for name in limited}
    have = {metric.name for metric in metrics}
    for its_task, metric in OF_TASK.items():
        if its_task != task and (metric.name not in limited or metric.name in have):
            continue
        if metric.tally(example, example) is not None:
            metrics.append(metric)
        elif metric.name not in have:
            found = ", ".join(f"'{name}' {list(array.shape)}" for name, array in example.items())
            raise InvalidOptionsError(
                f"The metric {metric.name} needs {metric.needs}, but the outputs are {found}. "
                "Choose another task or limit, or pick the outputs with `outputs`."
            )
    if custom:
        score = custom.score
        metrics.append(Metric(custom.name, lambda want, got: (float(score(want, got)), 1), ""))
    return metrics
