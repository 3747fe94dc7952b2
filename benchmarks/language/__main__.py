"""Usage: python -m benchmarks.language {samples,compare} --help. See docs/language-kernels.md."""

import argparse
import logging
from collections.abc import Iterator
from itertools import chain, cycle, islice
from pathlib import Path

from benchmarks.language import peers
from benchmarks.language.decoders import Decoder, LlamaDecoder, OnnxDecoder
from benchmarks.language.export import Export
from benchmarks.language.measures import fidelity, log_probabilities, time_in_turns
from fusewright.optimizer import artifacts

_FLOAT = "ONNX Runtime, float32"
_JUDGED_TOKENS = 80


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.language")
    commands = parser.add_subparsers(dest="command", required=True)
    samples = commands.add_parser("samples", help="write prompts and steps for a job")
    compare = commands.add_parser("compare", help="print speed and KL beside the peers'")
    for command in (samples, compare):
        command.add_argument("export", type=Path, help="the float32 export's folder")
        command.add_argument("text", type=Path, help="one passage on each line")
    samples.add_argument("out", type=Path)
    compare.add_argument("jobs", type=Path, nargs="*", help="the output folders of jobs")
    compare.add_argument("--gguf", type=Path, help="the same model in float, for llama.cpp")
    compare.add_argument("--work", type=Path, default=Path("benchmark-work/language"))
    for name, default in {"threads": 1, "prompt": 128, "steps": 32, "rounds": 7}.items():
        compare.add_argument(f"--{name}", type=int, default=default)
    compare.add_argument("--passages", type=int, default=8, help="for KL; 0 leaves it out")
    return parser


def _decoders(given: argparse.Namespace, export: Export) -> Iterator[tuple[str, Decoder]]:
    slots, work = max(given.prompt + given.steps, _JUDGED_TOKENS), given.work
    work.mkdir(parents=True, exist_ok=True)

    def opened(path: Path, library: Path | None = None) -> Decoder:
        return OnnxDecoder(path, export.cache_shape(slots), given.threads, library)

    yield _FLOAT, opened(export.model)
    yield "ONNX Runtime, dynamic INT8", opened(peers.dynamic_int8(export.model, work))
    for bits in (8, 4):
        path = peers.matmul_nbits(export.model, bits, work)
        yield f"ONNX Runtime, MatMulNBits, {bits} bits", opened(path)
    for form in ("Q8_0", "Q4_0") if given.gguf else ():
        path = peers.gguf(given.gguf, form, work)
        # Which is faster depends on the CPU and on the phase.
        for flash in (False, True):
            name = f"llama.cpp {form}" + ", flash attention" * flash
            yield name, LlamaDecoder(path, slots, given.threads, flash)
    for job in given.jobs:
        if (path := job / artifacts.MODEL).exists():
            yield f"{job.name}, portable", opened(path)
        if (path := job / artifacts.NATIVE_MODEL).exists():
            yield f"{job.name}, native", opened(path, (job / artifacts.NATIVE_LIBRARY).resolve())


def _compare(given: argparse.Namespace, export: Export) -> None:
    lines, decoders = export.tokens_by_line(given.text), dict(_decoders(given, export))
    tokens = list(islice(cycle(chain(*lines)), given.prompt + given.steps))
    speeds = time_in_turns(decoders, tokens[: given.prompt], tokens[given.prompt :], given.rounds)
    spread = lines[:: max(len(lines) // given.passages, 1)] if given.passages else []
    passages = [line[:_JUDGED_TOKENS] for line in spread[: given.passages]]
    want = log_probabilities(decoders[_FLOAT], passages) if passages else None

    print("| | MB | prefill, tokens/s | decode, tokens/s | KL | top-1 % |\n|---|" + "--:|" * 5)
    for name, decoder in decoders.items():
        speed, judged = speeds[name], " | "
        if want is not None:
            is_float = name == _FLOAT
            found = fidelity(want, want if is_float else log_probabilities(decoder, passages))
            judged = f"{found.kl:.4f} | {found.agreement:.0f}"
        figures = f"{decoder.megabytes:.0f} | {speed.prefill:.0f} | {speed.decode:.1f}"
        print(f"| {name} | {figures} | {judged} |", flush=True)
    if want is not None:
        print(f"\nKL is in nats a token, over {len(want)} tokens of {len(passages)} passages.")


def main() -> None:
    given = _parser().parse_args()
    logging.disable(logging.WARNING)  # The peers' quantizers name every node.
    if given.command == "samples":
        Export(given.export).write_samples(given.text, given.out)
    else:
        _compare(given, Export(given.export))


if __name__ == "__main__":
    main()
