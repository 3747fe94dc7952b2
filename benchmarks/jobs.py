"""What a job costs, and how its model.onnx stands against one call of `quantize_dynamic`.

    python -m benchmarks.jobs FOLDER...    # each with model*, calibration* and perhaps options.json
    python -m benchmarks.jobs              # chains of 50 and 500 small Convs

It exits with 1 if a target is missed. See README.md.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from benchmarks.zoo.job import Job, run_command
from benchmarks.zoo.judge import take_turns
from benchmarks.zoo.peers import dynamic_int8
from benchmarks.zoo.runners import Candidate
from fusewright import optimizer
from fusewright.optimizer.graph.files import saved_size
from fusewright.optimizer.intake.workload import read_workload
from fusewright.optimizer.options import parse_options

FUSEWRIGHT = Path(sys.executable).with_name("fusewright")
CHAINS, CHANNELS, SIDE = (50, 500), 16, 16
MOST_TIME, MOST_MEMORY = 12, 3
LEAST_SPEED, MOST_SIZE = 0.97, 1.1
ROUNDS = 15
COLUMNS = (
    "model | job seconds | peak GB | peak over model | cut short | speed-up | SQNR | MB | "
    "peer: speed-up | SQNR | in budget | MB | speed over peer | size over peer"
)


def write_chain(folder: Path, length: int) -> None:
    """Each Conv is close to the identity, so the signal neither dies nor explodes."""
    random = np.random.default_rng(0)
    body = " ".join(
        f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i})  x{i + 1} = Relu(c{i})" for i in range(length)
    )
    shape = f"float[1,{CHANNELS},{SIDE},{SIDE}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g ({shape} x0) => ({shape} x{length}) {{{body}}}'
    )
    for i in range(length):
        weights = random.normal(0, 0.002, (CHANNELS, CHANNELS, 3, 3))
        weights[:, :, 1, 1] += np.eye(CHANNELS)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype("f4"), f"w{i}"))
    onnx.save(model, folder / "model.onnx")
    samples = random.standard_normal((100, CHANNELS, SIDE, SIDE), np.float32)
    np.savez(folder / "calibration.npz", x0=samples)


def run_job(folder: Path, options: dict[str, object], out: Path) -> Job:
    files = [_one(folder, "model"), "--calibration", _one(folder, "calibration"), "--out", out]
    job = run_command(FUSEWRIGHT, files, options)
    if not job.delivered:
        sys.exit(f"The job for {folder} ended with exit code {job.exit_code}.")
    return job


def chains(scratch: Path) -> bool:
    jobs = []
    for length in CHAINS:
        write_chain(scratch, length)
        jobs.append(run_job(scratch, {"precision": "int8"}, scratch / f"out{length}"))
        print(f"{length:>4} Convs  {jobs[-1].seconds:6.1f} s  {jobs[-1].peak_mb:5.0f} MB")
    time, memory = jobs[1].seconds / jobs[0].seconds, jobs[1].peak_mb / jobs[0].peak_mb
    print(f"Ten times the layers take {time:.1f} times the time, {memory:.1f} times the memory.")
    return time <= MOST_TIME and memory <= MOST_MEMORY


def against_dynamic(folder: Path, scratch: Path) -> bool:
    """The job's results stay in the folder's `fusewright`, and are reused while they are there."""
    given, out = folder / "options.json", folder / "fusewright"
    options = json.loads(given.read_text()) if given.exists() else {}
    if not (record := out / "job.json").exists():
        record.write_text(run_job(folder, options, out).model_dump_json())
    job, ours = Job.model_validate_json(record.read_text()), out / "model.onnx"
    report = optimizer.Report.model_validate_json((out / "report.json").read_text())

    samples = _one(folder, "calibration")
    workload = read_workload(
        _one(folder, "model"), [samples, None], parse_options(options), 0, scratch
    )
    peer = scratch / "peer.onnx"
    # 7-bit weights are safe on every CPU.
    dynamic_int8(workload.source.path, peer, per_channel=True, reduce_range=True)
    for index, sample in enumerate(workload.roles.evaluation):
        (scratch / "evaluation").mkdir(exist_ok=True)
        np.savez(scratch / f"evaluation/{index}.npz", allow_pickle=False, **sample.load())
    budget = {name: options[name] for name in ("task", "accuracy") if name in options}
    judged = optimizer.compare(
        workload.source.path,
        peer,
        scratch / "compared",
        evaluation=scratch / "evaluation",
        options=budget | {"time_budget_s": 10},
    )
    feed = dict(workload.timing_feeds[0])
    paths = {"original": workload.source.path, "ours": ours, "peer": peer}
    times = take_turns({n: Candidate(p).load(feed, 1) for n, p in paths.items()}, feed, ROUNDS)

    def gain(name: str, rival: str) -> float:
        return float(np.median(times[rival] / times[name]))

    size = saved_size(ours) / saved_size(peer)
    cells = [
        folder.name,
        f"{job.seconds:.0f}",
        f"{job.peak_mb / 1e3:.1f}",
        f"{job.peak_mb * 1e6 / workload.source.size_bytes:.1f}",
        "yes" if any("cut short" in warning for warning in report.warnings) else "no",
        f"{gain('ours', 'original'):.2f} | {report.summary.sqnr_db:.1f}",
        f"{saved_size(ours) / 1e6:.1f}",
        f"{gain('peer', 'original'):.2f} | {judged.summary.sqnr_db:.1f}",
        "yes" if judged.gate.passed else "no",
        f"{saved_size(peer) / 1e6:.1f}",
        f"{gain('ours', 'peer'):.2f} | {size:.2f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return not judged.gate.passed or (gain("ours", "peer") >= LEAST_SPEED and size <= MOST_SIZE)


def _one(folder: Path, stem: str) -> Path:
    found = sorted(folder.glob(f"{stem}*"))
    return found[0] if found else sys.exit(f"{folder} holds no file or folder named {stem}*.")


def main(folders: Sequence[Path]) -> int:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if not folders:
            return int(not chains(scratch))
        print(f"| {COLUMNS} |\n{'|---' * (COLUMNS.count('|') + 1)}|")
        met = []
        for folder in folders:
            (inner := scratch / "one").mkdir()
            met.append(against_dynamic(folder, inner))
            shutil.rmtree(inner)
        return int(not all(met))


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
