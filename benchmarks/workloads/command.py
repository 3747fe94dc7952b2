"""Export the reference workloads, run Fusewright on each, and judge it against its targets."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import onnxruntime

from benchmarks.workloads.catalogue import WORKLOADS
from benchmarks.workloads.exports import Tool
from benchmarks.workloads.steps import STEPS, Settings, Steps
from benchmarks.workloads.table import Standing, render
from benchmarks.workloads.targets import NATIVE
from benchmarks.zoo.command import at_least
from benchmarks.zoo.job import Job
from benchmarks.zoo.sources import DESCRIPTIONS, Source
from benchmarks.zoo.steps import SetupError, SkippedError, StepError
from benchmarks.zoo.verdict import describe_machine

_SOURCES: tuple[Source, ...] = ("images", "sentences")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if a step or a model of ours failed, a portable target was missed, or none ran."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    steps, names = _chosen(parser, flags)
    settings, machine = _settings(parser, flags, steps), describe_machine()
    standings, notes, skipped, has_failed = {}, [], 0, False
    for name in names:
        run = Steps(name, WORKLOADS[name], settings)
        try:
            if "build" in steps:
                run.build()
            if "job" in steps:
                notes.append(f"{name}: {_describe(run.run_job())}")
            if "judge" in steps:
                standings[name] = Standing(run.workload, run.judge(), "vnni" in machine)
        except SkippedError as reason:
            notes.append(f"{name}: skipped: {reason}")
            skipped += 1
        except (StepError, SetupError) as error:
            notes.append(f"{name}: failed: {error}")
            has_failed = True
    print(render(standings, notes))
    if standings:
        print(f"\nTimed on one thread of {machine}, in ONNX Runtime {onnxruntime.__version__}.")
    for standing in standings.values():
        has_failed |= standing.misses_portable_target or NATIVE in standing.judgement.failures
    return int(has_failed or skipped == len(names))


def _describe(job: Job) -> str:
    gate = "failed" if job.exit_code else "passed"
    return f"the job took {job.seconds:.0f} s and {job.peak_mb:.0f} MB, and its gate {gate}"


def _chosen(
    parser: argparse.ArgumentParser, flags: argparse.Namespace
) -> tuple[list[str], list[str]]:
    """The steps and the workloads. `--steps` takes the names that follow it too."""
    steps = [word for word in flags.steps if word in STEPS]
    names = [*flags.names, *(word for word in flags.steps if word not in STEPS)]
    for name in names:
        if name not in WORKLOADS:
            known = f"a step ({', '.join(STEPS)}) nor a workload ({', '.join(WORKLOADS)})"
            parser.error(f"{name} is neither {known}")
    if not steps:
        parser.error(f"--steps needs one of {', '.join(STEPS)}")
    return steps, list(dict.fromkeys(names or WORKLOADS))


def _settings(
    parser: argparse.ArgumentParser, flags: argparse.Namespace, steps: Sequence[str]
) -> Settings:
    def command(flag: str) -> Path:
        if not (found := shutil.which(getattr(flags, flag))):
            parser.error(f"{getattr(flags, flag)} is not a command; name one with --{flag}")
        return Path(found).absolute()

    results = flags.results or flags.work / "results"
    if results.resolve() == flags.work.resolve():
        parser.error("--results and --work must differ, since each has a folder for a workload")
    if flags.gguf and not (flags.gguf.is_file() and find_spec("llama_cpp")):
        parser.error("--gguf needs a file, and the package llama-cpp-python")
    return Settings(
        work=flags.work,
        results=results,
        sources={source: path for source in _SOURCES if (path := getattr(flags, source))},
        pythons={tool: command(tool) for tool in get_args(Tool) if getattr(flags, tool)},
        fusewright=command("fusewright") if "job" in steps else Path(flags.fusewright),
        peers=flags.peers,
        gguf=flags.gguf,
        samples=flags.samples,
        rounds=flags.rounds,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.workloads", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"only these, of {', '.join(WORKLOADS)}")
    add("--steps", nargs="+", default=STEPS, metavar="STEP", help=f"of {', '.join(STEPS)}")
    add("--work", type=Path, default="benchmark-work/workloads", metavar="DIR", help="the exports")
    add("--results", type=Path, metavar="DIR", help="jobs and peers; by default results/ in --work")
    for source in _SOURCES:
        add(f"--{source}", type=Path, metavar="DIR", help=DESCRIPTIONS[source])
    for tool in get_args(Tool):
        add(f"--{tool}", metavar="PYTHON", help=f"an environment with requirements-{tool}.txt")
    ours = str(Path(sys.executable).with_name("fusewright"))
    add("--fusewright", default=ours, metavar="PATH", help="the command to benchmark")
    add("--samples", type=at_least(1), metavar="N", help="judge on N samples only, evenly apart")
    add("--rounds", type=at_least(1), default=5, metavar="N", help="timing rounds, 5 by default")
    add("--peers", action=argparse.BooleanOptionalAction, default=True, help="judge the peers too")
    add("--gguf", type=Path, metavar="FILE", help="SmolLM2 in float, to make llama.cpp a peer")
    return parser
