"""A reranker, which scores the passages of a query in one padded batch."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from tokenizers import Tokenizer

from benchmarks.workloads.samples import PASSAGES_A_QUERY
from benchmarks.workloads.targets import Figures
from benchmarks.workloads.trials.trial import PlainTrial, Sessions
from benchmarks.zoo.datasets import spread
from benchmarks.zoo.folder import Array, Arrays

OVER_PAIRS, WITHIN_QUERIES = "Spearman over all pairs", "Spearman within queries"
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class Ranking(PlainTrial[Arrays, Array]):
    sample_noun = "queries"
    timed_samples = 4

    def read(self, folder: Path, limit: int | None) -> list[Arrays]:
        tokenizer = Tokenizer.from_file(str(self.upload / "tokenizer.json")).compile()
        rows = map(json.loads, (folder / "evaluation.jsonl").read_text("utf-8").splitlines())
        pairs = [tokenizer.encode((row["query"], row["passage"])) for row in rows]
        starts = spread(range(0, len(pairs), PASSAGES_A_QUERY), limit)
        return [
            {name: _padded([getattr(x, field) for x in batch]) for name, field in _FIELDS.items()}
            for batch in (pairs[start : start + PASSAGES_A_QUERY] for start in starts)
        ]

    def answer(self, model: Sessions, sample: Arrays) -> Array:
        return np.ravel(model.parts[0].run(None, sample)[0])

    def quality(self, want: Sequence[Array], got: Sequence[Array]) -> Figures:
        within = [spearmanr(*query).statistic for query in zip(want, got, strict=True)]
        return {
            OVER_PAIRS: float(spearmanr(np.concatenate(want), np.concatenate(got)).statistic),
            WITHIN_QUERIES: float(np.mean(within)),
        }


def _padded(rows: Sequence[Sequence[int]]) -> Array:
    longest = max(map(len, rows))
    return np.array([[*row, *[0] * (longest - len(row))] for row in rows], np.int64)
