"""The reference networks as ONNX files. Each function takes the calibration set and a target."""

import shutil
from pathlib import Path
from typing import Any

from benchmarks.zoo.folder import Arrays

OPSET = 17
OUTPUT = "logits"


def trained_cnn(name: str, samples: Arrays, target: Path) -> None:
    import timm

    _export(timm.create_model(name, pretrained=True), samples, target)


def seeded_cnn(name: str, samples: Arrays, target: Path) -> None:
    """Random weights, with BatchNorm statistics from real images so that activations stay sane."""
    import timm
    import torch

    torch.manual_seed(0)
    network = timm.create_model(name).train()
    for norm in (m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0  # One batch replaces the running statistics.
        torch.nn.init.uniform_(norm.weight, 0.4, 0.8)
        torch.nn.init.uniform_(norm.bias, 0.2, 0.8)
    with torch.no_grad():
        network(torch.from_numpy(samples["input"][::6]))
    _export(network, samples, target)


def transformer(auto_class: str, repository: str, samples: Arrays, target: Path) -> None:
    import torch
    import transformers

    class Logits(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(*inputs).logits

    loader = getattr(transformers, auto_class)
    _export(
        Logits(loader.from_pretrained(repository, attn_implementation="eager")), samples, target
    )


def published(repository: str, _samples: Arrays, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), target)


def _export(network: Any, samples: Arrays, target: Path) -> None:
    import torch

    text_axes = {0: "batch", 1: "sequence"}
    axes = {name: text_axes if array.ndim == 2 else {0: "batch"} for name, array in samples.items()}
    torch.onnx.export(
        network.eval(),
        tuple(torch.from_numpy(array[:1]) for array in samples.values()),
        target,
        input_names=list(samples),
        output_names=[OUTPUT],
        dynamic_axes=axes | {OUTPUT: {0: "batch"}},
        opset_version=OPSET,
        do_constant_folding=False,  # Folding would remove the BatchNormalization nodes.
        dynamo=False,
    )
