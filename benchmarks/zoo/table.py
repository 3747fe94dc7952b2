"""Stored verdicts as Markdown."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.zoo.job import Job
from benchmarks.zoo.judge import ORIGINAL, Score
from benchmarks.zoo.peers import PEERS
from benchmarks.zoo.verdict import OURS, OURS_NATIVE, Conditions, Verdict

USABLE_SQNR_DB = 3
LOSSLESS_SQNR_DB = 80
_COLUMNS = {name: name for name in PEERS} | {OURS: "Fusewright", OURS_NATIVE: "Fusewright native"}
_CELL_LEGEND = (
    "A cell is the speed-up over the original in default ONNX Runtime / SQNR in dB / top-1 "
    f"agreement in percent, at batch 1. Exact means over {LOSSLESS_SQNR_DB} dB."
)
_JOB_LEGEND = (
    f"The fastest peer is the fastest one above {USABLE_SQNR_DB} dB in the same run. "
    "Seconds, peak memory and the gate are those of Fusewright's job."
)
_JOB_COLUMNS = (
    "model",
    "samples",
    "original ms",
    "fastest peer",
    "Fusewright over it",
    "native over it",
    "job seconds",
    "peak MB",
    "gate",
)


def render(verdicts: Mapping[str, Verdict], left_out: Mapping[str, str]) -> str:
    """`left_out` says why a model has no rows."""
    notes = [f"- {model}: {_one_line(reason)}" for model, reason in left_out.items()]
    notes += [
        f"- {model}, {name}: {_one_line(reason)}"
        for model, verdict in verdicts.items()
        for name, reason in _failures(verdict).items()
    ]
    sections = [*(_results(verdicts) if verdicts else []), "\n".join(notes)]
    return "\n\n".join(filter(None, sections))


def _results(verdicts: Mapping[str, Verdict]) -> list[str]:
    cells = [[model, *(_cell(v, name) for name in _COLUMNS)] for model, v in verdicts.items()]
    jobs = [[model, *_standing(v), *_job_cells(v.conditions.job)] for model, v in verdicts.items()]
    by_setup: dict[str, list[str]] = {}
    for model, verdict in verdicts.items():
        by_setup.setdefault(_setup(verdict.conditions), []).append(model)
    return [
        _CELL_LEGEND,
        markdown_table(["model", *_COLUMNS.values()], cells),
        _JOB_LEGEND,
        markdown_table(_JOB_COLUMNS, jobs),
        *(f"Measured on {setup}: {', '.join(models)}." for setup, models in by_setup.items()),
    ]


def _failures(verdict: Verdict) -> dict[str, str]:
    failures = verdict.conditions.peer_errors | verdict.judgement.failures
    job = verdict.conditions.job
    if job and not job.delivered:
        failures[OURS] = f"the job ended with exit code {job.exit_code}"
    return failures


def _cell(verdict: Verdict, name: str) -> str:
    score = verdict.judgement.scores.get(name)
    if not score:
        return "failed" if name in _failures(verdict) else ""
    sqnr = "exact" if score.sqnr_db > LOSSLESS_SQNR_DB else f"{score.sqnr_db:.1f}"
    agreement = "" if score.agreement is None else f" / {score.agreement:.1f}"
    return f"{score.speedup:.2f} / {sqnr}{agreement}"


def _standing(verdict: Verdict) -> list[str]:
    scores = verdict.judgement.scores
    usable = [name for name in PEERS if name in scores and scores[name].sqnr_db > USABLE_SQNR_DB]
    fastest = max(usable, key=lambda name: scores[name].speedup, default="")
    leads = [_lead(scores.get(name), scores.get(fastest)) for name in (OURS, OURS_NATIVE)]
    return [str(verdict.judgement.samples), f"{scores[ORIGINAL].ms:.1f}", fastest, *leads]


def _lead(ours: Score | None, peer: Score | None) -> str:
    return f"{ours.speedup / peer.speedup:.2f}" if ours and peer else ""


def _job_cells(job: Job | None) -> list[str]:
    if not job:
        return ["", "", ""]
    gate = ("failed" if job.exit_code else "passed") if job.delivered else ""
    return [f"{job.seconds:.0f}", f"{job.peak_mb:.0f}", gate]


def _setup(conditions: Conditions) -> str:
    ours = [conditions.job.version] if conditions.job else []
    threads = "one thread" if conditions.threads == 1 else f"{conditions.threads} threads"
    return f"{threads} of {conditions.machine} with {', '.join(ours + conditions.versions)}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _one_line(text: str) -> str:
    return textwrap.shorten(text, 300)
