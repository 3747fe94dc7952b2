"""Judges a candidate's outputs against the original's, one sample at a time."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from optimizer.measure.collapse import ChannelSpans
from optimizer.measure.intervals import Doubles, bootstrap, share
from optimizer.measure.metrics.agreement import TOP_CLASS, class_scores, expected_agreement, margins
from optimizer.measure.metrics.metric import Metric, Tally
from optimizer.measure.metrics.top1 import label_hits, top1_estimates
from optimizer.measure.reference import Arrays, Reference, as_arrays
from optimizer.measure.session import Outputs
from optimizer.measure.sqnr import MAX_DB, decibels, find_parts
from optimizer.report import Estimate, Fidelity, WorstSample

_WORST_SAMPLES = 5
# Most flips exchange one wrong class for another, or go both ways and cancel.
_TOP1_DROP_PER_FLIP = 0.2


@dataclass(frozen=True)
class Assessment:
    fidelity: Fidelity
    steering: dict[str, Estimate]
    """The metrics as a search should see them: smooth, and not blind to small channels."""
    noise: float
    """Noise over signal, summed over the outputs. Independent errors add up in it."""
    spans: ChannelSpans


@dataclass(frozen=True)
class _Comparison:
    """One sample."""

    noise: list[float]
    tallies: list[Tally]
    hits: Doubles | None
    margins: Doubles | None


class Judge:
    """`inner` names tensors in the reference that are no outputs, and count for SQNR alone."""

    def __init__(
        self, reference: Reference, metrics: Sequence[Metric], inner: Collection[str] = ()
    ) -> None:
        self.reference = reference
        self._metrics = metrics
        self._inner = inner
        self._parts = find_parts(reference)
        self._signal = np.array([[part.signal(want) for part in self._parts] for want in reference])

    def assess(self, results: Iterable[Outputs]) -> Assessment:
        """`results` are the candidate's outputs for the reference's samples, in order."""
        comparisons, spans = [], ChannelSpans({})
        for sample, want, result in zip(
            self.reference.samples, self.reference, results, strict=True
        ):
            got = want | as_arrays(result)
            noise = [part.noise(want, got) for part in self._parts]
            want, got = self._visible(want), self._visible(got)
            spans = spans.merged(ChannelSpans.of(want, got))
            scores = class_scores(want, got) if TOP_CLASS in self._metrics else None
            comparisons.append(
                _Comparison(
                    noise,
                    [metric.tally(want, got) or (0, 0) for metric in self._metrics],
                    None if sample.labels is None else label_hits(want, got, sample.labels),
                    None if scores is None else margins(*scores),
                )
            )
        return self._summarize(comparisons, spans)

    def noise_in(self, want: Arrays, result: Outputs) -> float:
        """One sample's share of `Assessment.noise`, which is the mean of these."""
        got = want | as_arrays(result)
        noise = [part.noise(want, got) for part in self._parts]
        tallies = [] if self._parts else [m.tally(want, got) or (0, 0) for m in self._metrics]
        return self._relative_noise(np.array([noise]), tallies)

    def _visible(self, arrays: Arrays) -> Arrays:
        return {name: array for name, array in arrays.items() if name not in self._inner}

    def _relative_noise(self, noise: Doubles, tallies: Sequence[Tally]) -> float:
        if not self._parts:
            same, total = np.sum(tallies, axis=0) if tallies else (0, 0)
            return float((total - same) / max(total, 1))
        return float(np.sum(10 ** (-decibels(self._signal.mean(axis=0), noise.mean(axis=0)) / 10)))

    def _summarize(self, comparisons: Sequence[_Comparison], spans: ChannelSpans) -> Assessment:
        noise = np.array([comparison.noise for comparison in comparisons])
        wholes = [index for index, part in enumerate(self._parts) if part.is_whole]
        metrics = {"sqnr_db": self._sqnr(noise, wholes)}
        steering = {"sqnr_db": self._sqnr(noise, range(len(self._parts)))}
        leads = [c.margins for c in comparisons if c.margins is not None and c.margins.size]
        for index, metric in enumerate(self._metrics):
            parts, totals = np.array([c.tallies[index] for c in comparisons], np.float64).T
            counted = share(parts, totals, metric.unit)
            smooth = expected_agreement(leads) if metric is TOP_CLASS and leads else counted
            for estimates, estimate in ((metrics, counted), (steering, smooth)):
                rival = estimates.get(metric.name, estimate)
                estimates[metric.name] = min(rival, estimate, key=lambda e: e.value)
        if hits := [c.hits for c in comparisons if c.hits is not None]:
            metrics |= top1_estimates(np.array(hits))
        if "agreement" in steering:
            steering["top1_drop"] = _expected_drop(steering["agreement"])

        by_part = decibels(self._signal.sum(axis=0), noise.sum(axis=0))
        fidelity = Fidelity(
            samples=len(comparisons),
            metrics=metrics,
            output_sqnr_db={self._parts[index].output: float(by_part[index]) for index in wholes},
            collapsed_channels=spans.collapsed(),
            worst_samples=self._worst_samples(noise, wholes),
        )
        tallies = [tally for comparison in comparisons for tally in comparison.tallies]
        return Assessment(fidelity, steering, self._relative_noise(noise, tallies), spans)

    def _sqnr(self, noise: Doubles, parts: Iterable[int]) -> Estimate:
        """Of the worst of these parts."""
        columns = list(parts)

        def worst(sums: Doubles) -> Doubles:
            signal, error = np.hsplit(sums, 2)
            return np.asarray(decibels(signal, error).min(axis=1, initial=MAX_DB))

        return bootstrap(np.hstack([self._signal[:, columns], noise[:, columns]]), worst)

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
