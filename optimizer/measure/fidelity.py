"""Judges a candidate's outputs against the original's, one sample at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from optimizer.intake.types import Sample
from optimizer.measure.collapse import ChannelSpans
from optimizer.measure.intervals import Doubles, bootstrap, ratio, share
from optimizer.measure.metrics.margins import expected_agreement
from optimizer.measure.metrics.metric import Metric, Tally
from optimizer.measure.metrics.top1 import label_hits, top1_estimates
from optimizer.measure.reference import Arrays, Reference, as_arrays
from optimizer.measure.session import Outputs
from optimizer.measure.sqnr import decibels, find_parts
from optimizer.measure.ties import holds_class_probabilities, noise_at_a_tie
from optimizer.report import MAX_DB, Estimate, Fidelity, WorstSample

_WORST_SAMPLES = 5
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
    """Noise over signal, summed over the outputs. Independent errors add up in it."""
    spans: ChannelSpans

    def also_seen_in(self, other: "Assessment") -> "Assessment":
        """A channel is constant only if it is so on every sample that the model was run on."""
        spans = self.spans.merged(other.spans)
        fidelity = self.fidelity.model_copy(update={"collapsed_channels": spans.collapsed()})
        return replace(self, fidelity=fidelity, spans=spans)


@dataclass(frozen=True, slots=True)
class _Comparison:
    """One sample."""

    noise: list[float]
    unseen_noise: Doubles
    tallies: list[Tally]
    hits: Doubles | None
    margins: Doubles | None


class Judge:
    """The reference's inner tensors count for SQNR alone.

    Outputs may hold NaN and infinities. The figures account for them, so NumPy need not warn.
    """

    @np.errstate(all="ignore")
    def __init__(self, reference: Reference, metrics: Sequence[Metric]) -> None:
        self.reference = reference
        self._metrics = metrics
        self._margins = next((metric.margins for metric in metrics if metric.margins), None)
        self._parts = find_parts(reference)
        self._signal = np.array([[part.signal(want) for part in self._parts] for want in reference])

    @np.errstate(all="ignore")
    def assess(self, results: Iterable[Outputs]) -> Assessment:
        """`results` are the candidate's outputs for the reference's samples, in order."""
        comparisons, spans = [], ChannelSpans({})
        for sample, want, result in zip(
            self.reference.samples, self.reference, results, strict=True
        ):
            got = self._completed(result, want)
            spans = spans.merged(ChannelSpans.of(want, got, self.reference.outputs))
            comparisons.append(self._compare(sample, want, got))
        return self._summarize(comparisons, spans)

    @np.errstate(all="ignore")
    def noise_in(self, want: Arrays, result: Outputs) -> float:
        """One sample's share of `Assessment.noise`, which is the mean of these."""
        got = self._completed(result, want)
        if self._parts:
            noise = np.array([part.noise(want, got) for part in self._parts])
            return self._relative_noise(noise + self._unseen_noise(want, got))
        return self._disagreement([metric.tally(want, got) for metric in self._metrics])

    def _completed(self, result: Outputs, want: Arrays) -> Arrays:
        """A lossless model is not tapped, so its inner tensors are taken to be the original's."""
        inner = want.keys() - self.reference.outputs.keys()
        return {name: want[name] for name in inner} | as_arrays(result)

    def _compare(self, sample: Sample, want: Arrays, got: Arrays) -> _Comparison:
        outputs, rows = self.reference.outputs, max(_MAX_MARGINS // len(self.reference), 1)
        return _Comparison(
            noise=[part.noise(want, got) for part in self._parts],
            unseen_noise=self._unseen_noise(want, got),
            hits=None if sample.labels is None else label_hits(want, got, sample.labels, outputs),
            margins=self._margins(want, got, rows) if self._margins else None,
            tallies=[metric.tally(want, got) for metric in self._metrics],
        )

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
        return float(np.sum(10 ** (-decibels(self._signal.mean(axis=0), noise) / 10)))

    def _disagreement(self, tallies: Sequence[Tally]) -> float:
        """Stands in for the noise of a model without float outputs."""
        counts = (t for metric, t in zip(self._metrics, tallies, strict=True) if metric.counts)
        return sum(1 - same / total for same, total in counts if total)

    def _summarize(self, comparisons: Sequence[_Comparison], spans: ChannelSpans) -> Assessment:
        noise = np.array([comparison.noise for comparison in comparisons])
        wholes = [index for index, part in enumerate(self._parts) if part.is_whole]
        metrics, steering = self._task_metrics(comparisons)
        by_part = decibels(self._signal.sum(axis=0), noise.sum(axis=0))
        fidelity = Fidelity(
            samples=len(comparisons),
            metrics={"sqnr_db": self._sqnr(noise, wholes)} | metrics,
            output_sqnr_db={self._parts[index].output: float(by_part[index]) for index in wholes},
            collapsed_channels=spans.collapsed(),
            worst_samples=self._worst_samples(noise, wholes),
        )
        noise = noise + np.array([comparison.unseen_noise for comparison in comparisons])
        steering["sqnr_db"] = self._sqnr(noise, list(range(len(self._parts))))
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

        def worst(sums: Doubles) -> Doubles:
            signal, error = np.hsplit(sums, 2)
            return np.asarray(decibels(signal, error).min(axis=1, initial=MAX_DB))

        return bootstrap(np.hstack([self._signal[:, parts], noise[:, parts]]), worst)

    def _worst_samples(self, noise: Doubles, parts: list[int]) -> list[WorstSample]:
        by_sample = decibels(self._signal.mean(axis=0), noise)[:, parts].min(axis=1, initial=MAX_DB)
        return [
            WorstSample(name=self.reference.samples[index].name, sqnr_db=float(by_sample[index]))
            for index in np.argsort(by_sample, kind="stable")[:_WORST_SAMPLES]
            if by_sample[index] < MAX_DB
        ]


def _expected_drop(agreement: Estimate) -> Estimate:
    value, low, high = (
        _TOP1_DROP_PER_FLIP * (100 - a) for a in (agreement.value, *agreement.interval)
    )
    return Estimate(value=value, interval=(high, low), samples=agreement.samples)
