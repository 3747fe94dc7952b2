"""The reference workloads: where each comes from, how it is judged, and what it must reach."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.language.peers import DYNAMIC, LLAMA, NBITS
from benchmarks.workloads import samples
from benchmarks.workloads.exports import Exporter, GenAI, Optimum, Piper
from benchmarks.workloads.targets import MEGABYTES, SPEEDUP, Target
from benchmarks.workloads.trials.embedding import COSINE, Embedding
from benchmarks.workloads.trials.language import DECODE, KL, PREFILL, Language
from benchmarks.workloads.trials.ranking import OVER_PAIRS, Ranking
from benchmarks.workloads.trials.speaking import DISTANCE, SAME_LENGTH, Speaking
from benchmarks.workloads.trials.transcribing import SAME_TOKENS, Transcribing
from benchmarks.workloads.trials.trial import Trial
from benchmarks.zoo.datasets import Part
from benchmarks.zoo.judge import ORIGINAL
from benchmarks.zoo.sources import Source, Sources


@dataclass(frozen=True)
class Workload:
    folder: str
    exporter: Exporter
    write_samples: Callable[[Sources, Part, Path], None]
    trial: type[Trial[Any, Any, Any]]
    both: Sequence[Target]
    portable: Sequence[Target]
    native: Sequence[Target]
    source: Source = "sentences"
    options: Mapping[str, object] = field(default_factory=dict)


_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_NATIVE_SPEED = Target(SPEEDUP, "≥", 2, limit_on_vnni=2.5)

WORKLOADS = {
    "reranker": Workload(
        "reranker",
        Optimum("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
        samples.pairs,
        Ranking,
        both=[Target(OVER_PAIRS, "≥", 0.99), Target(MEGABYTES, "<", 26)],
        portable=[Target(SPEEDUP, "≥", 1.5)],
        native=[_NATIVE_SPEED],
    ),
    "dinov2": Workload(
        "dinov2",
        Optimum("facebook/dinov2-small", "feature-extraction"),
        samples.photos,
        Embedding,
        both=[Target(COSINE, "≥", 0.99)],
        portable=[Target(SPEEDUP, "≥", 1.5)],
        native=[_NATIVE_SPEED],
        source="images",
    ),
    "piper": Workload(
        "piper",
        Piper(),
        samples.phonemes,
        Speaking,
        both=[Target(SAME_LENGTH, "≥", 80), Target(DISTANCE, "≤", 1.5)],
        portable=[Target(SPEEDUP, "≥", 1.15)],
        native=[Target(SPEEDUP, "≥", 1.6, limit_on_vnni=2)],
    ),
    "whisper": Workload(
        "whisper",
        Optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
        samples.speech,
        Transcribing,
        both=[Target(SAME_TOKENS, "≥", 90)],
        portable=[Target(SPEEDUP, "≥", 1.3)],
        native=[_NATIVE_SPEED],
    ),
    "smollm": Workload(
        "smollm",
        Optimum(_SMOLLM, "text-generation-with-past"),
        samples.prose,
        Language,
        both=[Target(KL, "≤", 0.02)],
        portable=[Target(DECODE, "≥", 1.8, ORIGINAL)],
        native=[],
    ),
    "smollm_genai": Workload(
        "smollm_genai",
        GenAI(_SMOLLM),
        samples.prose,
        Language,
        both=[Target(KL, "≤", 0.02)],
        portable=[Target(DECODE, "≥", 0.97, NBITS[8])],
        native=[Target(DECODE, "≥", 1.3, LLAMA["Q8_0"]), Target(PREFILL, "≥", 1.25, DYNAMIC)],
    ),
    "smollm_int4": Workload(
        "smollm_genai",
        GenAI(_SMOLLM),
        samples.prose,
        Language,
        both=[Target(KL, "≤", 0.6, LLAMA["Q4_0"])],
        portable=[Target(MEGABYTES, "≤", 1.15, LLAMA["Q4_0"])],
        native=[Target(DECODE, "≥", 1.1, LLAMA["Q4_0"]), Target(PREFILL, "≥", 1, DYNAMIC)],
        options={"precision": "int4", "accuracy": {"max_kl": 0.09}},
    ),
}
