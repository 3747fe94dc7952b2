"""The word error rate: against the original's transcripts, and against true ones."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.views import Transcripts
from fusewright.optimizer.report import OF_ORIGINAL, Transcript
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.text import UNSPACED
from fusewright.optimizer.workload.readouts import TRANSCRIPT, TRUE_TRANSCRIPT

_UNSPACED = re.compile(f"([{UNSPACED}])")
_MOST_SHOWN = 5


def word_error_rate(reference: Reference) -> Metric | None:
    if TRANSCRIPT not in reference.readings:
        return None

    def view(want: Arrays, got: Arrays) -> Transcripts:
        return Transcripts((str(want[TRANSCRIPT]), str(got[TRANSCRIPT])))

    return replace(_rate("wer", against=TRANSCRIPT), view=view)


def on_true_transcripts(reference: Reference) -> list[Metric]:
    if TRUE_TRANSCRIPT not in reference.readings or any(
        TRUE_TRANSCRIPT not in x for x in reference
    ):
        return []
    own = _rate("true_wer", against=TRUE_TRANSCRIPT)
    original = replace(
        own, name=own.name + OF_ORIGINAL, tally=lambda want, _: own.tally(want, want)
    )
    return [own, original]


def transcript_in(name: str, want: Arrays, got: Arrays) -> Transcript | None:
    if TRANSCRIPT not in want:
        return None
    return Transcript(name=name, original=str(want[TRANSCRIPT]), optimized=str(got[TRANSCRIPT]))


def most_different(transcripts: Iterable[Transcript]) -> list[Transcript]:
    counted = [(word_errors(each.original, each.optimized)[0], each) for each in transcripts]
    ranked = sorted(counted, key=lambda pair: pair[0], reverse=True)
    return [each for errors, each in ranked[:_MOST_SHOWN] if errors]


def word_errors(truth: str, heard: str) -> Tally:
    """Substitutions, insertions and deletions, and the words that there are."""
    wanted = _words(truth)
    return _edit_distance(wanted, _words(heard)), max(len(wanted), 1)


def _rate(name: str, against: str) -> Metric:
    def tally(want: Arrays, got: Arrays) -> Tally:
        return word_errors(str(want[against]), str(got[TRANSCRIPT]))

    return Metric(name, tally, unit=100, counts=True)


def _words(text: str) -> list[str]:
    """Without case and punctuation. An apostrophe does not split a word."""
    plain = re.sub("['\u2019]", "", unicodedata.normalize("NFKC", text).casefold())
    spaced = "".join(" " if unicodedata.category(c).startswith("P") else c for c in plain)
    return _UNSPACED.sub(r" \1 ", spaced).split()


def _edit_distance(one: Sequence[str], other: Sequence[str]) -> int:
    row = list(range(len(other) + 1))
    for count, word in enumerate(one, 1):
        above, row = row, [count]
        for at, rival in enumerate(other):
            row.append(min(row[at] + 1, above[at + 1] + 1, above[at] + (word != rival)))
    return row[-1]
