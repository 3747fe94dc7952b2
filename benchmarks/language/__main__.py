"""Print a decoder's speed and KL beside its peers'. See docs/language-kernels.md."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from benchmarks.language import peers
from benchmarks.language.decoders import Decoder
from benchmarks.language.export import Export
from benchmarks.language.measures import fidelity, log_probabilities, time_in_turns
from benchmarks.zoo.datasets import spread
from benchmarks.zoo.job import PORTABLE
from benchmarks.zoo.runners import Candidate, native_candidate

_FLOAT = "float32"
_JUDGED_PROMPT, _JUDGED_TOKENS = 16, 80


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.language", description=__doc__)
    add = parser.add_argument
    add("export", type=Path, help="the float32 export's folder")
    add("text", type=Path, help="one passage on each line")
    add("jobs", type=Path, nargs="*", help="the output folders of jobs")
    add("--gguf", type=Path, help="the same model in float, for llama.cpp")
    add("--work", type=Path, default=Path("benchmark-work/language"), help="keeps the peers")
    for name, default in {"threads": 1, "prompt": 128, "steps": 32, "rounds": 7}.items():
        add(f"--{name}", type=int, default=default)
    add("--passages", type=int, default=8, help="for KL; 0 leaves it out")
    return parser


def _decoders(given: argparse.Namespace, export: Export) -> Iterator[tuple[str, Decoder]]:
    slots, threads = max(given.prompt + given.steps, _JUDGED_TOKENS), given.threads
    yield _FLOAT, export.decoder(Candidate(export.model), slots, threads)
    for name, opener in peers.openers(export, given.gguf, given.work, slots, threads).items():
        yield name, opener()
    for job in given.jobs:
        ours = {"portable": Candidate(job / PORTABLE), "native": native_candidate(job / PORTABLE)}
        for kind, candidate in ours.items():
            if candidate.path.exists():
                yield f"{job.name}, {kind}", export.decoder(candidate, slots, threads)


def main() -> None:
    given = _parser().parse_args()
    export = Export(given.export)
    lines, decoders = export.tokens_by_line(given.text), dict(_decoders(given, export))
    speeds = time_in_turns(decoders, lines, given.prompt, given.steps, given.rounds)
    passages = [line[:_JUDGED_TOKENS] for line in spread(lines, given.passages)]
    want = log_probabilities(decoders[_FLOAT], passages, _JUDGED_PROMPT) if passages else None

    print("| | MB | prefill, tokens/s | decode, tokens/s | KL | top-1 % |\n|---|" + "--:|" * 5)
    for name, decoder in decoders.items():
        speed, judged = speeds[name], " | "
        if want is not None:
            got = want if name == _FLOAT else log_probabilities(decoder, passages, _JUDGED_PROMPT)
            found = fidelity(want, got)
            judged = f"{found.kl:.4f} | {found.agreement:.0f}"
        figures = f"{decoder.megabytes:.0f} | {speed.prefill:.0f} | {speed.decode:.1f}"
        print(f"| {name} | {figures} | {judged} |", flush=True)
    if want is not None:
        print(f"\nKL is in nats a token, over {len(want)} tokens of {len(passages)} passages.")


if __name__ == "__main__":
    main()
