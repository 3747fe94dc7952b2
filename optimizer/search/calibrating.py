"""Feeds a job's calibration samples for as long as its time allows, and sets up the builder."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from fusewright.optimizer.graph.layers import Convolution, Dense, Layer
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.quantizer import Quantizer, calibrate
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.unchecked import without_unchecked_bodies
from fusewright.optimizer.workload.samples import Sample, every_feed_of

_FEWEST_CALIBRATION_SAMPLES = 8
# Ranges have long settled by then.
_MOST_SAMPLES = 4000
# For the ranges of an equalized model, which is often tried in vain.
_RECALIBRATION_SAMPLES = 40


def calibrated_builder(job: Job, model: ir.Model, evaluator: Evaluator) -> Builder:
    """INT4 needs no statistics of Convs."""
    is_int4 = job.format == "int4"
    kinds: tuple[type[Layer], ...] = (Dense,) if is_int4 else (Convolution, Dense)
    samples, started = job.workload.roles.calibration[:_MOST_SAMPLES], job.clock.elapsed_s
    expected, used = sum(1 + len(each.further) for each in samples), list[Sample]()
    shown, feeds = job.workload.readout.shown(model), every_feed_of(while_time_lasts(job, used))
    statistics = calibrate(shown, feeds, expected, job.scratch, kinds, job.covariance_span)
    held_out = every_feed_of(job.workload.roles.held_out)
    statistics = without_unchecked_bodies(statistics, model, held_out, job.scratch)
    statistics = replace(statistics, samples=len(used))
    calibration_s = job.clock.elapsed_s - started
    quantizer = Quantizer(
        model,
        statistics,
        lambda: every_feed_of(used[:_RECALIBRATION_SAMPLES]),
        job.scratch,
        evaluator.inner,
        job.target.rules,
    )
    return Builder(job, quantizer, evaluator, calibration_s)


def while_time_lasts(job: Job, used: list[Sample]) -> Iterator[Sample]:
    """Each is also added to `used`."""
    job.tracker.start(
        Stage.CALIBRATE, f"Calibrating on {len(job.workload.roles.calibration)} samples"
    )
    samples = job.workload.roles.calibration[:_MOST_SAMPLES]
    if job.replay:
        samples = samples[: job.replay.calibration_samples]
    for done, sample in enumerate(samples):
        may_stop = done >= _FEWEST_CALIBRATION_SAMPLES and not job.replay
        if may_stop and not job.clock.allows(Phase.CALIBRATION):
            return
        job.tracker.advance(done / len(samples))
        used.append(sample)
        yield sample
