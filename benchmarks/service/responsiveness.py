"""How fast the service answers: to a tiny job or a cancel, and while it is under load."""

import os
import re
import socket
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.service.bench import Bench, Figure, milliseconds, p95, tiny_job
from fusewright.optimizer.workload.example import write_example
from testbed.waiting import eventually

_UPLOAD_MB = 2048
_STREAMS = 200
_REQUESTS = 300


def of_a_tiny_job(bench: Bench) -> Iterator[Figure]:
    seconds = []
    with bench.cluster(apis=1, workers=1) as cluster:
        for form in map(tiny_job, range(10)):
            started = time.perf_counter()
            job = cluster.services[0].api.post("/v1/jobs?wait=60", files=form).json()
            seconds.append(time.perf_counter() - started)
            if job["status"] != "succeeded":
                raise RuntimeError(job)
    yield Figure("upload to result, median of 10", statistics.median(seconds), "s", under=5)
    yield Figure("upload to result, slowest of 10", max(seconds), "s", under=5)


def to_a_cancel(bench: Bench) -> Iterator[Figure]:
    """A worker removes a job's folder only after its process has gone."""
    seconds, scratch = [], bench.folder / "fusewright-data/scratch"
    write_example(bench.folder)
    names = {"model": "model.onnx", "calibration": "samples.npz"}
    form = {field: (name, (bench.folder / name).read_bytes()) for field, name in names.items()}
    with bench.cluster(apis=1, workers=1) as cluster:
        api = cluster.services[0].api
        for _ in range(5):
            path = api.post("/v1/jobs", files=form).headers["location"]
            while api.get(path).json()["stage"] in (None, "intake", "fuse"):
                time.sleep(0.05)
            started = time.perf_counter()
            api.post(f"{path}/cancel").raise_for_status()
            eventually(lambda: not any(scratch.iterdir()))
            seconds.append(time.perf_counter() - started)
    yield Figure("until a running job's process is gone, slowest of 5", max(seconds), "s", under=5)


def during_a_large_upload(bench: Bench) -> Iterator[Figure]:
    large = bench.folder / "large.onnx"
    with large.open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(_UPLOAD_MB))
    with bench.cluster(apis=1, workers=0) as cluster, large.open("rb") as file:
        [service] = cluster.services
        started, answers = time.perf_counter(), []
        with ThreadPoolExecutor(1) as pool:
            upload = pool.submit(service.api.post, "/v1/models", files={"file": file})
            while not upload.done():
                answers.append(milliseconds(lambda: service.api.get("/v1/jobs")))
                time.sleep(0.05)
        if upload.result().raise_for_status().json()["size"] != _UPLOAD_MB << 20:
            raise RuntimeError("the upload is not whole")
        yield Figure("2 GB, until stored", time.perf_counter() - started, "s")
        yield Figure("the API's peak memory", _peak_mb(service.process.pid), "MB", under=200)
    yield Figure("listing jobs meanwhile, p95", p95(answers), "ms")
    yield Figure("listing jobs meanwhile, slowest", max(answers), "ms")


def with_many_open_streams(bench: Bench) -> Iterator[Figure]:
    """Each waiter is answered when its job is cancelled, which shows that it was really open."""
    with bench.cluster(apis=1, workers=0) as cluster, ExitStack() as connections:
        api = cluster.services[0].api
        paths = [
            api.post("/v1/jobs", files=tiny_job()).headers["location"] for _ in range(_STREAMS)
        ]

        def probe() -> float:
            return p95([milliseconds(lambda: api.get(paths[0])) for _ in range(_REQUESTS)])

        yield Figure("getting a job with none open, p95", probe(), "ms")
        waiters = []
        for path in (f"{path}{way}" for path in paths for way in ("?wait=600", "/events")):
            waiter = socket.create_connection((api.base_url.host, api.base_url.port or 80), 60)
            headers = f"Host: localhost\r\nAuthorization: {bench.headers['Authorization']}"
            waiter.sendall(
                f"GET {path} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n".encode()
            )
            waiters.append(connections.enter_context(waiter))
        time.sleep(3)
        name = f"getting a job with {_STREAMS} waits and {_STREAMS} streams open, p95"
        yield Figure(name, probe(), "ms", under=50)
        for path in paths:
            api.post(f"{path}/cancel").raise_for_status()
        deaf = sum(b'"cancelled"' not in waiter.makefile("rb").read() for waiter in waiters)
        yield Figure("waiters that missed their job's end", deaf, "", under=1)


def _peak_mb(pid: int) -> float:
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes[0]) * 1024 / 1e6
