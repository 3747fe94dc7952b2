"""Build the reference models, run Fusewright and its peers, and print the comparison."""

import argparse
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from benchmarks.zoo.folder import ModelFolder
from benchmarks.zoo.job import stored_job
from benchmarks.zoo.models import MODELS
from benchmarks.zoo.peers import PEERS
from benchmarks.zoo.sources import DESCRIPTIONS
from benchmarks.zoo.steps import STEPS, Settings, SetupError, SkippedError, StepError, run_steps
from benchmarks.zoo.table import render
from benchmarks.zoo.verdict import OURS, OURS_NATIVE, stored_verdict


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if a step other than a peer failed, or if no model could be run or shown."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    settings = _settings(flags)
    if "job" in settings.steps and not shutil.which(settings.fusewright):
        parser.error(f"{settings.fusewright} is not a command; name one with --fusewright")
    folders = {name: ModelFolder(settings.work / name) for name in MODELS if name in flags.models}
    left_out: dict[str, str] = {}
    has_failed = False
    for name in folders if settings.steps else ():
        try:
            run_steps(MODELS[name], settings)
        except SkippedError as reason:
            left_out[name] = f"skipped: {reason}"
        except StepError as error:
            left_out[name], has_failed = f"failed: {error}", True
        except SetupError as error:
            parser.exit(2, f"{error}\n")
    kept = {name: folder for name, folder in folders.items() if name not in left_out}
    verdicts = {}
    if flags.table or "judge" in settings.steps:
        verdicts = {name: v for name, folder in kept.items() if (v := stored_verdict(folder))}
        left_out |= {name: "no stored result" for name in kept if name not in verdicts}
    print(render(verdicts, left_out))
    if "job" in settings.steps:
        has_failed |= not all((job := stored_job(f)) and job.delivered for f in kept.values())
    has_failed |= any({OURS, OURS_NATIVE} & v.judgement.failures.keys() for v in verdicts.values())
    return int(has_failed or len(left_out) == len(folders))


def _settings(flags: argparse.Namespace) -> Settings:
    return Settings(
        work=flags.work,
        sources={source: path for source in DESCRIPTIONS if (path := getattr(flags, source))},
        peers=[peer for name, peer in PEERS.items() if name in flags.peers],
        steps=() if flags.table else {*flags.steps, *flags.redo},
        redo=flags.redo,
        fusewright=Path(shutil.which(flags.fusewright) or flags.fusewright).absolute(),
        samples=flags.samples,
        rounds=flags.rounds,
        threads=flags.threads,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo", description=__doc__)
    add = parser.add_argument

    def add_choice(flag: str, names: Collection[str], text: str, *, default: bool = True) -> None:
        chosen = list(names) if default else []
        text = f"{text}, of {', '.join(names)}"
        add(flag, nargs="*", choices=list(names), default=chosen, metavar="NAME", help=text)

    for source, description in DESCRIPTIONS.items():
        add(f"--{source}", type=Path, metavar="PATH", help=description)
    add("--work", type=Path, default="benchmark-work", metavar="DIR", help="where results are kept")
    add_choice("--models", MODELS, "only these models")
    add_choice("--peers", PEERS, "only these peers")
    add_choice("--steps", STEPS, "only these steps")
    add_choice("--redo", STEPS, "steps to repeat despite a stored result", default=False)
    # SQNR's signal is what varies between samples, so it takes two.
    add("--samples", type=at_least(2), metavar="N", help="judge on the first N samples only")
    add("--rounds", type=at_least(1), default=15, metavar="N", help="timing rounds, 15 by default")
    add("--threads", type=at_least(1), default=1, metavar="N", help="for the judge, 1 by default")
    add("--table", action="store_true", help="run nothing, and print the stored results")
    add("--fusewright", default="fusewright", metavar="PATH", help="the command to benchmark")
    return parser


def at_least(minimum: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be {minimum} or more")
        return int(text)

    return count
