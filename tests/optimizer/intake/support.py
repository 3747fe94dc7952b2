"""Builds the small models, arrays and archives that the intake tests read."""

import io
import json
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.intake.samples import read_samples
from tests.graphs import parse_model

ROWS = "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"
WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "good", "bad", "film", "café"]
TOKENIZER = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: number for number, word in enumerate(WORDS)},
        },
    }
)


def passing(*inputs):
    """A graph that returns each of its inputs, given as "type name"."""
    pairs = [declared.rsplit(" ", 1) for declared in inputs]
    outputs = ", ".join(f"{kind} y{n}" for n, (kind, _) in enumerate(pairs))
    body = " ".join(f"y{n} = Identity({name})" for n, (_, name) in enumerate(pairs))
    return f"g ({', '.join(inputs)}) => ({outputs}) {{ {body} }}"


def proto_of(graph, **settings):
    return ir.to_proto(parse_model(graph, **settings))


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npz(*unnamed, save=np.savez, **arrays):
    stream = io.BytesIO()
    save(stream, *unnamed, **arrays)
    return stream.getvalue()


def picture(image, file_format="PNG", **settings):
    stream = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(stream, file_format, **settings)
    return stream.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return stream.getvalue()


def tarred(files, compression="", links=None):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return stream.getvalue()


def stacked(sample_set, name="x"):
    return np.concatenate([sample.load()[name] for sample in sample_set.samples])


def labels_of(sample_set):
    if all(sample.labels is None for sample in sample_set.samples):
        return None
    return np.concatenate([sample.labels for sample in sample_set.samples]).tolist()


class Desk:
    """Writes uploads under one folder, and reads them as a job would."""

    def __init__(self, folder):
        self.folder = folder
        self.scratch = folder / "scratch"

    def write(self, name, content):
        """A dict of files becomes a folder."""
        path = Path(tempfile.mkdtemp(dir=self.folder)) / name
        files = content if isinstance(content, dict) else {"": content}
        for inner, data in files.items():
            (path / inner).parent.mkdir(parents=True, exist_ok=True)
            (path / inner).write_bytes(as_bytes(data))
        return path

    def load(self, content, name="model.onnx", outputs=None):
        return load_model(self.write(name, content), self.scratch, outputs)

    def source(self, graph, **settings):
        return self.load(proto_of(graph, **settings).SerializeToString())

    def read(self, graph, name, content, preprocess=None):
        source = self.source(graph) if isinstance(graph, str) else graph
        return read_samples(self.write(name, content), source, preprocess, self.scratch)

    def refusal(self, action, *arguments, **settings):
        """The refusal as "code: message", which must show none of our paths."""
        with pytest.raises(BadInputError) as raised:
            action(*arguments, **settings)
        assert str(self.folder) not in str(raised.value)
        return f"{raised.value.code}: {raised.value}"
