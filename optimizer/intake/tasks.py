"""Recognizes what a single model is for, and so what of its outputs is judged."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusewright.optimizer.artifacts import POOLING
from fusewright.optimizer.graph.query import every_node, is_op
from fusewright.optimizer.intake.companions import VOICE, configuration
from fusewright.optimizer.intake.model import Export
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.options import Task
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.text import series, some_of
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.readouts import (
    AS_THEY_ARE,
    USUAL_RATE,
    Letters,
    Pooled,
    Pooling,
    Readout,
    Sound,
)
from fusewright.optimizer.workload.samples import Sample

_VECTORS = re.compile(r"sentence_embeddings?|(text|image)_embeds")
_TOKEN_VECTORS = re.compile(r"last_hidden_state|token_embeddings|pooler_output")
_POOLINGS: dict[str, Pooling] = {
    "cls_token": "first",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "last",
}
_POOLING_WORDS = {
    "first": "its first token",
    "last": "its last token",
    "mean": "the mean",
    "max": "the maximum",
}
# A vocoder makes hundreds of samples of a frame or a phoneme, and they stay within [-1, 1].
_LEAST_STRETCH, _FEWEST_SOUND_SAMPLES, _LOUDEST = 64, 2000, 1.5


class Use(NamedTuple):
    task: Task
    readout: Readout = AS_THEY_ARE
    description: str = ""


def task_by_files(export: Export) -> Task | None:
    """What the names of the outputs and the configuration tell, before any sample is read."""
    source = export.whole
    if any(map(_VECTORS.fullmatch, source.outputs)) and "logits" not in " ".join(source.outputs):
        return "embedding"
    if "config.json" in export.companions and _TOKEN_VECTORS.fullmatch(source.outputs[0]):
        return "embedding"
    is_ctc = "vocab.json" in source.companions and architecture(source).endswith("ForCTC")
    return "speech-recognition" if is_ctc else None


def architecture(source: SourceModel) -> str:
    names = configuration(source, "config.json").get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def find_use(
    source: SourceModel, task: Task | None, samples: Sequence[Sample], is_causal: bool
) -> Use:
    """`task` is the user's, or what the files tell."""
    has_labels, has_queries = (
        any(each.labels is not None for each in samples),
        any(each.query is not None for each in samples),
    )
    may_sound = task is None and any(is_op(x, "ConvTranspose") for x in every_node(source.model))
    feed, outputs = samples[0].load(), Outputs()
    if task == "embedding" or may_sound or (has_queries and task is None):
        result = DryRun(source).run(feed)
        outputs = {} if isinstance(result, str) else _floats(result)
    if task is None and has_queries and len({each.query for each in samples}) < len(samples):
        widths = {np.size(each) for each in outputs.values()}
        task = "ranking" if widths == {1} or (widths == {2} and not has_labels) else None
    if task == "ranking":
        return Use(task, description="A reranker, judged by its order within each query.")
    if task == "embedding":
        return _embedding(source, outputs, is_causal)
    if task == "audio-synthesis" or (may_sound and _is_sound(feed, outputs)):
        return _synthesis(source)
    if task == "speech-recognition" and "vocab.json" in source.companions:
        return _ctc(source)
    return Use(task or "generic")


def _floats(outputs: Outputs) -> Outputs:
    return {n: x for n, x in outputs.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}


def _embedding(source: SourceModel, outputs: Outputs, is_causal: bool) -> Use:
    """Where the model pools, that is what users keep. Otherwise all usual ways count."""
    pooled = [name for name in outputs if _VECTORS.fullmatch(name)]
    vectors = [n for n, x in outputs.items() if x.ndim > 1 and not (is_causal and x.ndim > 3)]
    settings = configuration(source, POOLING)
    stated = [
        way
        for key, way in _POOLINGS.items()
        if settings.get(f"pooling_mode_{key}") or key.split("_")[0] == settings.get("pooling_mode")
    ]
    usual: list[Pooling] = ["last" if is_causal else "first", "mean"]
    names, ways = pooled or vectors, stated or usual
    how = ""
    if any(outputs[name].ndim == 3 for name in names):
        how = f", pooled by {series([_POOLING_WORDS[way] for way in ways])}"
        how += f", as {POOLING} says" if stated else ", whichever is worse"
    description = f"An embedding model, judged by the cosine of {some_of(names)}{how}."
    return Use("embedding", Pooled(ways, names), description if names else "")


def _is_sound(feed: Feed, outputs: Outputs) -> bool:
    sound = max(outputs.values(), key=np.size, default=np.zeros(0))
    longest_input = max((array.shape[-1] for array in feed.values() if array.ndim), default=1)
    is_long = sound.size >= max(_FEWEST_SOUND_SAMPLES, _LEAST_STRETCH * longest_input)
    swings = is_long and -_LOUDEST <= sound.min() < 0 < sound.max() <= _LOUDEST
    return bool(swings and np.squeeze(sound).ndim == 1)


def _synthesis(source: SourceModel) -> Use:
    places: list[Any] = [
        configuration(source, VOICE).get("audio"),
        configuration(source, "config.json"),
    ]
    settings = (each for each in (*places, source.model.metadata_props) if isinstance(each, dict))
    rates = (str(each.get(key)) for each in settings for key in ("sample_rate", "sampling_rate"))
    stated = next((int(rate) for rate in rates if rate.isdecimal() and int(rate)), None)
    rate = f"{stated:,} Hz" if stated else f"{USUAL_RATE:,} Hz, since no file states its rate"
    return Use(
        "audio-synthesis",
        Sound(stated or USUAL_RATE),
        f"A model that makes sound, judged by its log-mel spectra at {rate}. "
        "Any noise that it draws is the same for all models.",
    )


def _ctc(source: SourceModel) -> Use:
    letters = {
        index: letter
        for letter, index in configuration(source, "vocab.json").items()
        if isinstance(index, int)
    }
    if isinstance(blank := configuration(source, "config.json").get("pad_token_id", 0), int):
        letters[blank] = ""
    space = configuration(source, "tokenizer_config.json").get("word_delimiter_token")

    def spell(indices: Sequence[int]) -> str:
        """A letter that the vocabulary lacks counts as a word, so that no error goes unseen."""
        text = "".join(letters.get(index, f" {index} ") for index in indices)
        return " ".join(text.replace(space if isinstance(space, str) else "|", " ").split())

    return Use(
        "speech-recognition",
        Letters(source.outputs[0], spell),
        "A speech recognizer that spells by CTC, judged by word errors against the "
        "original's transcripts.",
    )
