"""Judges a candidate's outputs against the original's, one sample at a time."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from fusewright.optimizer.measure.collapse import ChannelSpans
from fusewright.optimizer.measure.glimpses import Glimpse, Glimpses
from fusewright.optimizer.measure.intervals import Doubles, bootstrap, ratio, share
from fusewright.optimizer.measure.metrics.margins import expected_agreement
from fusewright.optimizer.measure.metrics.metric import NOISE_OF, Metric, Tally
from fusewright.optimizer.measure.metrics.top1 import label_hits, top1_estimates
from fusewright.optimizer.measure.metrics.word_errors import most_different, transcript_in
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.rows import Rows
from fusewright.optimizer.measure.sqnr import decibels, find_parts, non_finite, worst_decibels
from fusewright.optimizer.measure.unseen_sample import (
    holds_class_probabilities,
    noise_at_a_tie,
    widen_interval,
)
from fusewright.optimizer.measure.views import stretch_of
from fusewright.optimizer.report import ERRORS, MAX_DB, Estimate, Fidelity, Transcript, WorstSample
from fusewright.optimizer.runtimes.outputs import Arrays, as_arrays
from fusewright.optimizer.runtimes.session import Outputs
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.samples import Sample

_WORST_SAMPLES = 5
# A short stream gets shorter ones, since a single block would show no spread at all.
_FEWEST_BLOCKS = 4
# Over all samples. An output with a class for each pixel has far more than it takes.
_MAX_MARGINS = 20_000
# Most flips exchange one wrong class for another, or go both ways and cancel.
_TOP1_DROP_PER_FLIP = 0.2


@dataclass(frozen=True)
class Assessment:
    fidelity: Fidelity
    steering: dict[str, Estimate]
    """The metrics as a search should see them: smooth, and blind to no small channel or tie."""
    noise: float
    """Over the signal, of all outputs, or in the task's own metric. Errors add up in it."""
    spans: ChannelSpans

    def also_seen_in(self, other: "Assessment") -> "Assessment":
        """A channel is constant only if it is so on every sample that the model was run on."""
        spans = self.spans.merged(other.spans)
        fidelity = self.fidelity.model_copy(update={"collapsed_channels": spans.collapsed()})
        return replace(self, fidelity=fidelity, spans=spans)

    def or_worse(self, other: "Assessment", driver: Driver) -> "Assessment":
        """With the figures of the same model under another driver, where those are worse."""
        uses = self.fidelity.sqnr_db_by_use or {Driver.name: self.fidelity.metrics["sqnr_db"].value}
        uses = uses | {driver.name: other.fidelity.metrics["sqnr_db"].value}
        worse = worse_of(self.fidelity, other.fidelity).model_copy(
            update={"sqnr_db_by_use": uses, "collapsed_channels": self.fidelity.collapsed_channels}
        )
        steering = _worse_metrics(self.steering, other.steering)
        # Only some candidates get a driver that repeats their calls, and all must rank alike.
        noise = max(self.noise, other.noise) if driver.changes_results else self.noise
        return Assessment(worse, steering, noise, self.spans)


def worse_of(first: Fidelity, second: Fidelity) -> Fidelity:
    """Metric by metric, so that a limit must hold in both."""
    noisier = min(first, second, key=lambda each: each.metrics["sqnr_db"].value)
    return noisier.model_copy(
        update={
            "samples": first.samples,
            "metrics": _worse_metrics(first.metrics, second.metrics),
            "collapsed_channels": max(first.collapsed_channels, second.collapsed_channels),
        }
    )


def _worse_metrics(first: dict[str, Estimate], second: dict[str, Estimate]) -> dict[str, Estimate]:
    def worse(name: str, own: Estimate) -> Estimate:
        pick = max if name in ERRORS else min
        found = pick(own, second.get(name, own), key=lambda each: each.value)
        return found.model_copy(update={"samples": own.samples})

    return {name: worse(name, own) for name, own in first.items()}


@dataclass(frozen=True, slots=True)
class _Comparison:
    """One sample."""

    noise: list[float]
    unseen_noise: Doubles
    tallies: list[Tally]
    hits: Doubles | None
    margins: Doubles | None
    unscored: set[str]
    non_finite: tuple[set[str], set[str]]
    """The outputs in which only the candidate, and only the original, is not finite."""
    transcript: Transcript | None


class Judge:
    """The reference's inner tensors count for SQNR alone.

    Outputs may hold NaN and infinities. The figures account for them, so NumPy need not warn.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        reference: Reference,
        metrics: Sequence[Metric],
        rows: Sequence[Rows] = (),
        inner: Collection[str] = (),
        samples_alike: int = 1,
    ) -> None:
        """`samples_alike` in a row depend on each other, and count as one in an SQNR's interval."""
        self._rows, self._inner = rows, inner
        block = max(min(samples_alike, len(reference) // _FEWEST_BLOCKS), 1)
        self._blocks = np.arange(0, len(reference), block)
        self.float_outputs = [name for name, each in reference.outputs.items() if each.is_float]
        self.reference = reference
        self._metrics = metrics
        self._margins = next((metric.margins for metric in metrics if metric.margins), None)
        self._guide = next((metric for metric in metrics if metric.steers), None)
        self._parts = find_parts(reference)
        self._signal = np.array([[part.signal(want) for part in self._parts] for want in reference])
        self._mean_signal = self._signal.mean(axis=0)

    @np.errstate(all="ignore")
    def assess(self, results: Iterable[Outputs], glimpses: Glimpses | None = None) -> Assessment:
        """`results` are the candidate's outputs for the reference's samples, in order."""
        comparisons, spans = [], ChannelSpans({})
        if glimpses:
            glimpses.forget()
        for sample, want, result in zip(
            self.reference.samples, self.reference, results, strict=True
        ):
            got = as_arrays(result)
            spans = spans.merged(ChannelSpans.of(want, got, self.reference.outputs))
            comparisons.append(self._compare(sample, want, got))
            if glimpses:
                glimpses.add(partial(self._glimpse, comparisons[-1], want, got))
        return self._summarize(comparisons, spans)

    @np.errstate(all="ignore")
    def noise_in(self, want: Arrays, result: Outputs) -> float:
        """One sample's share of `Assessment.noise`, which is the mean of these."""
        got = as_arrays(result)
        if self._guide:
            part, whole = self._guide.tally(want, got)
            return NOISE_OF[self._guide.name](part / whole) if whole else 0.0
        if self._parts:
            got = self._scored(want, got)
            noise = np.array([part.noise(want, got) for part in self._parts])
            return self._relative_noise(noise + self._unseen_noise(want, got))
        return self._disagreement([metric.tally(want, got) for metric in self._metrics])

    def _unscored(self, got: Arrays) -> set[str]:
        """Rows that were only picked have their SQNR taken before that, if it can be."""
        is_tapped = self._inner and all(name in got for name in self._inner)
        picked = (rows.outputs for rows in self._rows if rows.are_only_picked and is_tapped)
        return {name for outputs in picked for name in outputs}

    def _scored(self, want: Arrays, got: Arrays) -> Arrays:
        """A lossless model is not tapped, so its inner tensors are taken to be the original's."""
        unscored, scored = self._unscored(got), want | got
        for rows in self._rows:
            is_scored = unscored.isdisjoint(rows.outputs)
            scored |= rows.aligned(want, got) if is_scored else {n: want[n] for n in rows.outputs}
        return scored

    def _compare(self, sample: Sample, want: Arrays, got: Arrays) -> _Comparison:
        outputs, rows = self.reference.outputs, max(_MAX_MARGINS // len(self.reference), 1)
        scored = self._scored(want, got)
        return _Comparison(
            noise=[part.noise(want, scored) for part in self._parts],
            unseen_noise=self._unseen_noise(want, scored),
            hits=None if sample.labels is None else label_hits(want, got, sample.labels, outputs),
            margins=self._margins(want, got, rows) if self._margins else None,
            tallies=[metric.tally(want, got) for metric in self._metrics],
            unscored=self._unscored(got),
            non_finite=(non_finite(scored, want), non_finite(want, scored)),
            transcript=transcript_in(sample.name, want, got),
        )

    def _glimpse(self, comparison: _Comparison, want: Arrays, got: Arrays) -> Glimpse:
        wholes = self._wholes(comparison.unscored)
        figures = {"sqnr_db": float(self._sqnr_by_sample(np.array([comparison.noise]), wholes)[0])}
        for metric, (part, whole) in zip(self._metrics, comparison.tallies, strict=True):
            if whole and not (metric.foresees or metric.is_logarithm):
                figure = float(metric.unit * part / whole)
                figures[metric.name] = min(figure, figures.get(metric.name, figure))
        # The task's own metric comes ahead of those that only a limit asks for.
        views = (metric.view(want, got) for metric in self._metrics if metric.view)
        view = next(filter(None, views), None) or stretch_of(want, got, self.reference.outputs)
        return Glimpse(figures, view)

    def _wholes(self, unscored: Collection[str]) -> list[int]:
        return [i for i, p in enumerate(self._parts) if p.is_whole and p.output not in unscored]

    def _unseen_noise(self, want: Arrays, got: Arrays) -> Doubles:
        """By part, this sample's share of one more decision, a close one, that the set may lack."""
        noise = [
            noise_at_a_tie(want[part.output], got[part.output])
            if part.is_whole and holds_class_probabilities(self.reference.tensors[part.output])
            else 0.0
            for part in self._parts
        ]
        return np.asarray(np.divide(noise, len(self.reference)))

    def _relative_noise(self, noise: Doubles) -> float:
        return float(np.sum(10 ** (-decibels(self._mean_signal, noise) / 10)))

    def _disagreement(self, tallies: Sequence[Tally]) -> float:
        """Stands in for the noise of a model without float outputs."""
        counts = (t for metric, t in zip(self._metrics, tallies, strict=True) if metric.counts)
        return sum(1 - same / total for same, total in counts if total)

    def _summarize(self, comparisons: Sequence[_Comparison], spans: ChannelSpans) -> Assessment:
        noise = np.array([comparison.noise for comparison in comparisons])
        unseen = np.array([comparison.unseen_noise for comparison in comparisons])
        wholes = self._wholes(comparisons[0].unscored)
        own, reference = (
            {*chain(*each)} for each in zip(*(c.non_finite for c in comparisons), strict=True)
        )
        blocks, tie = self._by_block(noise, wholes), unseen.sum(axis=0)[wholes]
        sqnr = widen_interval(self._sqnr(noise, wholes), blocks, tie)
        metrics, steering = self._task_metrics(comparisons)
        by_part = decibels(self._signal.sum(axis=0), noise.sum(axis=0))
        fidelity = Fidelity(
            samples=len(comparisons),
            metrics={"sqnr_db": sqnr} | metrics,
            output_sqnr_db={self._parts[index].output: float(by_part[index]) for index in wholes},
            collapsed_channels=spans.collapsed(),
            worst_samples=self._worst_samples(noise, wholes),
            transcripts=most_different(filter(None, (each.transcript for each in comparisons))),
            non_finite_outputs=sorted(own),
            non_finite_in_reference=sorted(reference),
        )
        noise = noise + unseen
        steering["sqnr_db"] = self._sqnr(noise, list(range(len(self._parts))))
        if self._guide:
            name = self._guide.name
            return Assessment(fidelity, steering, NOISE_OF[name](metrics[name].value), spans)
        if self._parts:
            return Assessment(fidelity, steering, self._relative_noise(noise.mean(axis=0)), spans)
        disagreement = np.mean([self._disagreement(each.tallies) for each in comparisons])
        return Assessment(fidelity, steering, float(disagreement), spans)

    def _task_metrics(
        self, comparisons: Sequence[_Comparison]
    ) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
        """As reported, and as they steer. Of several with one name, the worst counts."""
        metrics: dict[str, Estimate] = {}
        steering: dict[str, Estimate] = {}
        tallies = np.array([each.tallies for each in comparisons], np.float64).T
        scored = [tallies[:, i] for i, metric in enumerate(self._metrics) if metric.margins]
        margins = [each.margins for each in comparisons if each.margins is not None]
        for index, metric in enumerate(self._metrics):
            parts, totals = tallies[:, index]
            # No candidate can do better than to miss nothing, so that must satisfy a search.
            smooth = ratio(parts, totals, metric.unit)
            if metric.foresees:
                # It takes errors for noise. Where they are not, even the count's best is worse.
                counted = steering[metric.name]
                steering[metric.name] = (
                    counted if counted.interval[1] < smooth.interval[0] else smooth
                )
                continue
            smooth = _exponential(smooth) if metric.is_logarithm else smooth
            counted = share(parts, totals, metric.unit) if metric.counts else smooth
            # A label output that flips just when the scores do is steered by their margins too.
            is_scored = any(np.array_equal(tallies[:, index], each) for each in scored)
            if metric.name == "agreement" and is_scored:
                smooth = expected_agreement(margins, counted)
            for estimates, estimate in ((metrics, counted), (steering, smooth)):
                rival = estimates.get(metric.name, estimate)
                estimates[metric.name] = min(rival, estimate, key=lambda e: e.value)
        if hits := [c.hits for c in comparisons if c.hits is not None]:
            metrics |= top1_estimates(np.array(hits))
        if "agreement" in steering:
            steering["top1_drop"] = _expected_drop(steering["agreement"])
        return metrics, steering

    def _sqnr(self, noise: Doubles, parts: list[int]) -> Estimate:
        """Of the worst of these parts."""
        by_block = bootstrap(self._by_block(noise, parts), worst_decibels)
        return by_block.model_copy(update={"samples": len(noise)})

    def _by_block(self, noise: Doubles, parts: list[int]) -> Doubles:
        return np.add.reduceat(np.hstack([self._signal[:, parts], noise[:, parts]]), self._blocks)

    def _sqnr_by_sample(self, noise: Doubles, parts: list[int]) -> Doubles:
        by_part = decibels(self._mean_signal, noise)
        return np.asarray(by_part[:, parts].min(axis=1, initial=MAX_DB))

    def _worst_samples(self, noise: Doubles, parts: list[int]) -> list[WorstSample]:
        by_sample = self._sqnr_by_sample(noise, parts)
        return [
            WorstSample(name=self.reference.samples[index].name, sqnr_db=float(by_sample[index]))
            for index in np.argsort(by_sample, kind="stable")[:_WORST_SAMPLES]
            if by_sample[index] < MAX_DB
        ]


def _exponential(estimate: Estimate) -> Estimate:
    value, low, high = map(math.exp, (estimate.value, *estimate.interval))
    return Estimate(value=value, interval=(low, high), samples=estimate.samples)


def _expected_drop(agreement: Estimate) -> Estimate:
    value, low, high = (
        _TOP1_DROP_PER_FLIP * (100 - a) for a in (agreement.value, *agreement.interval)
    )
    return Estimate(value=value, interval=(high, low), samples=agreement.samples)
