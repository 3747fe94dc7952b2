"""Raw samples as users have them, made of the sentences and photos that the zoo takes too.

Each writer gets those sources, a part, and the workload's folder.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime
from scipy.io import wavfile

from benchmarks.workloads.exports import voice_file
from benchmarks.zoo.datasets import PARTS, Part, image_paths, read_rows, sentence_path, spread
from benchmarks.zoo.folder import Arrays
from benchmarks.zoo.runners import Candidate
from benchmarks.zoo.sources import Sources

PASSAGES_A_QUERY = 4
VOICE_RATE = 22_050
_COUNT, _PHOTOS, _SENTENCES_A_TEXT = 32, 60, 6
_PAD, _START, _END = 0, 1, 2
# The noise of the sound, the pace, and the noise of the durations, as Piper sets them.
_SCALES = (0.667, 1.0, 0.8)


def prose(sources: Sources, part: Part, folder: Path) -> None:
    """A text on each line: paragraphs of Python's manual, then runs of sentences."""
    paragraphs = {" ".join(x.split()) for topic in topics.values() for x in topic.split("\n\n")}
    plain = [x for x in sorted(paragraphs) if 500 < len(x) < 1500 and ">>>" not in x]
    manual = [x for x in plain if "--" not in x][PARTS.index(part) :: len(PARTS)]
    sentences = _sentences(sources, part, 3 * _COUNT)
    starts = range(0, len(sentences), _SENTENCES_A_TEXT)
    runs = [" ".join(sentences[start : start + _SENTENCES_A_TEXT]) for start in starts]
    _write_lines(folder / f"{part}.txt", [*manual[:_COUNT], *runs])


def pairs(sources: Sources, part: Part, folder: Path) -> None:
    """A query is five words of a sentence. Of its passages, of 1 to 4 sentences, one has that."""
    sentences, random = _sentences(sources, part, 3 * _COUNT), np.random.default_rng(0)
    lines = []
    for answer in sentences[:_COUNT]:
        query, answering = " ".join(answer.split()[1:6]), random.integers(PASSAGES_A_QUERY)
        for index in range(PASSAGES_A_QUERY):
            passage = random.choice(sentences[_COUNT:], index + 1, replace=False).tolist()
            if index == answering:
                passage[0] = answer
            lines.append(json.dumps({"query": query, "passage": " ".join(passage)}))
    _write_lines(folder / f"{part}.jsonl", lines)


def photos(sources: Sources, part: Part, folder: Path) -> None:
    (folder / part).mkdir()
    for path in spread(image_paths(sources["images"], part), _PHOTOS):
        shutil.copyfile(path, folder / part / path.name)


def phonemes(sources: Sources, part: Part, folder: Path) -> None:
    (folder / part).mkdir()
    for number, feed in enumerate(_voice_feeds(sources, part)):
        np.savez(folder / part / f"{number:02}.npz", allow_pickle=False, **feed)


def speech(sources: Sources, part: Part, folder: Path) -> None:
    """Synthetic: Piper's voice reads the sentences."""
    (folder / part).mkdir()
    onnxruntime.set_seed(0)
    voice = Candidate(voice_file()).session(threads=0)
    for number, feed in enumerate(_voice_feeds(sources, part)):
        sound = voice.run(None, feed)[0].ravel()
        levels = (sound * (30_000 / np.abs(sound).max())).astype(np.int16)
        wavfile.write(folder / part / f"{number:02}.wav", VOICE_RATE, levels)


def _voice_feeds(sources: Sources, part: Part) -> Iterator[Arrays]:
    if not shutil.which("espeak-ng"):
        raise FileNotFoundError("Piper reads phonemes, which espeak-ng writes. Install it.")
    known = json.loads(voice_file(".json").read_bytes())["phoneme_id_map"]
    for sentence in _sentences(sources, part, _COUNT):
        command = ["espeak-ng", "-q", "--ipa", "-v", "en-us", "--", sentence]
        spelled = " ".join(subprocess.check_output(command, encoding="utf-8").split()) + "."
        spoken = [_START, *(known[symbol][0] for symbol in spelled if symbol in known)]
        ids = [*(each for symbol in spoken for each in (symbol, _PAD)), _END]
        yield {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(_SCALES, np.float32),
        }


def _sentences(sources: Sources, part: Part, count: int) -> list[str]:
    path = sentence_path(sources["sentences"], part)
    found = [text for text, _ in read_rows(path) if 30 < len(text) < 110]
    if len(found) < count:
        raise ValueError(
            f"{path} needs {count} sentences of 31 to 109 characters: {len(found)} are"
        )
    return found[:count]


def _write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
