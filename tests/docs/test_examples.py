"""Runs the examples of the README and the docs, by the rules in docs/architecture.md."""

import shutil
import subprocess

import numpy as np
import pytest

from fusewright.optimizer.workload.example import write_example
from testbed.processes import Service
from tests.docs import recipes
from tests.docs.pages import PAGES, ROOT, examples_in
from tests.docs.reader import ExampleError, Reader

pytestmark = pytest.mark.docs

RUNNERS = {
    "sh": Reader.shell,
    "python": Reader.python,
    "cpp": Reader.cpp,
    "js": Reader.js,
    "github": recipes.run_github,
    "gitlab": recipes.run_gitlab,
}
WITH_EXAMPLES = [page for page in PAGES if examples_in(page.read_text())]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    write_example(folder)
    return folder


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_of_a_page_work(page, example, tmp_path, tmp_path_factory):
    failures = []
    shutil.copytree(example, tmp_path / "example")
    if page.name == "tutorial.md":
        stand_in_for_the_export(example, tmp_path)
    with Service(tmp_path) as service:
        address = service.api.base_url.netloc.decode()
        reader = Reader(tmp_path, tmp_path_factory.mktemp("tools"), address)
        for block in examples_in(page.read_text()):
            try:
                RUNNERS[block.kind](reader, block.code)
            except ExampleError as error:
                failures.append(f"{page.relative_to(ROOT)}:{block.line}: {error}")
        failures += [
            f"{page.name}: a job failed: {job['error']}" for job in failed_jobs(service, tmp_path)
        ]

    advice = "Mend it, or put `<!-- not run: REASON -->` on the line before the block."
    if failures:
        pytest.fail("\n\n".join([*failures, advice]), pytrace=False)


def stand_in_for_the_export(example, folder):
    """The tutorial's first steps need PyTorch. The example has the same input and output names."""
    shutil.copyfile(example / "model.onnx", folder / "resnet18.onnx")
    halves = np.array_split(np.load(example / "samples.npz")["image"], 2)
    for name, images in zip(("calibration", "evaluation"), halves, strict=True):
        np.savez(folder / name, image=images)


def failed_jobs(service, folder):
    """To curl, a job that failed is a request that went well."""
    if service.api.get("/v1/jobs").status_code == 401:
        command = [folder / ".venv/bin/fusewright", "keys", "create", "harness"]
        key = subprocess.check_output(command, cwd=folder, env={}, text=True).strip()
        service.api.headers["Authorization"] = f"Bearer {key}"
    return service.api.get("/v1/jobs?status=failed").raise_for_status().json()["items"]
