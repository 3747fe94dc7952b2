"""What the scenarios share: a fresh deployment with a key, a tiny model, and figures."""

import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from unittest import mock

import httpx
import numpy as np
import onnx.parser
from onnx import numpy_helper

from fusewright.store import keys
from fusewright.store.backends import open_database
from fusewright.store.blobs import Blobs
from fusewright.store.database import Database
from fusewright.store.settings import Settings
from fusewright.store.tables import Role
from testbed.processes import Cluster
from testbed.servers import Stack

_TINY_MODEL = """
<ir_version: 10, opset_import: ["": 18]>
tiny (float[1, 3, 16, 16] x) => (float[1, 8, 14, 14] y) {
    convolved = Conv(x, weight)
    normalized = BatchNormalization(convolved, scale, bias, mean, variance)
    y = Relu(normalized)
}
"""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    under: float | None = None

    @property
    def is_met(self) -> bool:
        return self.under is None or self.value < self.under

    def __str__(self) -> str:
        target = "" if self.under is None else f"under {self.under:g}"
        met = "" if self.under is None else "yes" if self.is_met else "NO"
        return f"{self.name} | {self.value:.4g} {self.unit} | {target} | {met}"


@dataclass(frozen=True)
class Bench:
    folder: Path
    stack: Stack | None
    variables: dict[str, Any]
    headers: dict[str, str]

    @classmethod
    def create(cls, folder: Path, stack: Stack | None) -> Self:
        """Every setting has its default but the rate limit, which the load would pass."""
        variables = stack.new_deployment() if stack else {}
        bench = cls(folder, stack, variables | {"FUSEWRIGHT_REQUESTS_PER_MINUTE": "1000000"}, {})
        with bench.database() as database, database.transaction() as session:
            _, secret = keys.create(session, "benchmark", Role.SUBMIT)
        if stack:
            _wait_for_s3(variables)
        bench.headers["Authorization"] = f"Bearer {secret}"
        return bench

    @contextmanager
    def database(self) -> Iterator[Database]:
        url = self.variables.get("FUSEWRIGHT_DATABASE_URL")
        database = open_database(
            Settings(data_dir=self.folder / "fusewright-data", database_url=url)
        )
        yield database
        database.engine.dispose()

    @contextmanager
    def cluster(self, apis: int, workers: int) -> Iterator[Cluster]:
        with Cluster(self.folder, apis, workers, **self.variables) as cluster:
            for service in cluster.services:
                service.api.headers.update(self.headers)
            yield cluster


def _wait_for_s3(variables: dict[str, str]) -> None:
    """A SeaweedFS that has just started holds its first write for up to 20 s."""
    access = {name: value for name, value in variables.items() if name.startswith("AWS_")}
    with mock.patch.dict(os.environ, access):
        Blobs(f"{variables['FUSEWRIGHT_BLOB_URL']}-warm-up").put(io.BytesIO(b"first"), "0" * 64)


def tiny_job(seed: int = 0) -> dict[str, Any]:
    """The form of a lossless job. Each seed gives other weights."""
    model, random = onnx.parser.parse_model(_TINY_MODEL), np.random.default_rng(seed)
    shapes = {"weight": (8, 3, 3, 3)} | dict.fromkeys(["scale", "bias", "mean", "variance"], (8,))
    for name, shape in shapes.items():
        values = random.uniform(-1 if name == "weight" else 0.5, 1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    options = '{"precision": "fp32"}'
    return {"model": ("tiny.onnx", model.SerializeToString()), "options": (None, options)}


def milliseconds(request: Callable[[], httpx.Response]) -> float:
    started = time.perf_counter()
    request().raise_for_status()
    return 1e3 * (time.perf_counter() - started)


def p95(values: list[float]) -> float:
    return float(np.percentile(values, 95))
