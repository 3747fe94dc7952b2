"""The last commit's wheel: its files, its lowest dependencies, and ONNX Runtime's GPU build."""

import platform
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.packaging.environments import CHECKOUT, Environment, run

pytestmark = pytest.mark.packaging

UV = Path(sys.executable).with_name("uv")
FOLDERS = ("app", "cli", "client", "migrations", "optimizer", "store", "worker")
# Between them, they reach every dependency that the embedded service has.
AT_THE_LOWER_BOUNDS = [
    "tests/service/test_main_job.py",
    "tests/app/test_artifacts.py",
    "tests/app/test_main.py",
    "tests/app/test_operations.py",
    "tests/cli/test_main.py",
    "tests/cli/test_optimize.py",
    "tests/client/test_connection.py",
    "tests/optimizer/fusion/rules/test_fold_backward.py",
    "tests/optimizer/intake/readers/test_images.py",
    "tests/optimizer/intake/readers/test_text_lines.py",
    "tests/optimizer/intake/test_text.py",
    "tests/optimizer/measure/metrics/test_box_f1.py",
    "tests/optimizer/quantization/test_int4.py",
    "tests/optimizer/test_options.py",
    "tests/store/test_migrations.py",
    "tests/store/test_s3_permissions.py",
    "tests/store/test_settings.py",
    "tests/worker/test_webhooks.py",
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The last commit as Windows checks it out, with a text file for each link."""
    folder = tmp_path_factory.mktemp("wheel")
    run("git", "clone", "--config", "core.symlinks=false", CHECKOUT, "clone", cwd=folder)
    return folder / "clone"


@pytest.fixture(scope="module")
def wheel(source):
    """By way of the sdist."""
    (source / "app/__pycache__").mkdir()
    (source / "app/__pycache__/main.pyc").touch()
    run(UV, "build", "--python", sys.executable, "--out-dir", "../dist", cwd=source)
    [built] = source.parent.glob("dist/*.whl")
    return built


def install_with_uv(environment, *arguments):
    """Several times faster than pip, and it can choose the lowest releases."""
    run(UV, "pip", "install", "--python", environment.bin / "python", *arguments, cwd=CHECKOUT)


def test_the_wheel_has_the_product_and_nothing_else(source, wheel):
    def tracked(*folders):
        return subprocess.check_output(["git", "ls-files", *folders], cwd=source, text=True).split()

    left_out = ("optimizer/native/csrc/", "client/pyproject.toml", "client/_fusewright_client.pth")
    expected = {f"fusewright/{name}" for name in tracked(*FOLDERS) if not name.startswith(left_out)}
    expected |= {name.partition("/")[2] for name in tracked("compat", "src") if "." in name}
    expected.add("fusewright/optimizer/native/libfusewright_ops.so")

    names = zipfile.ZipFile(wheel).namelist()

    assert {name for name in names if ".dist-info/" not in name} == expected


def test_the_sdist_holds_each_module_once(wheel):
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as sdist:
        assert len([name for name in sdist.getnames() if name.endswith("/cli/serve.py")]) == 1


def test_the_product_works_at_its_lower_bounds(wheel, tmp_path):
    environment = Environment(tmp_path)
    lowest = ("--resolution", "lowest-direct", "--only-binary", ":all:")
    install_with_uv(environment, *lowest, "--requirements", "pyproject.toml")
    install_with_uv(environment, "--no-deps", wheel)
    install_with_uv(environment, "--constraints", "requirements.lock", "pytest", "hypothesis")

    # Newer Pythons have no wheels of the oldest releases, and get the oldest that they have.
    if sys.version_info < (3, 12):
        project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
        installed = environment.versions()
        for each in map(Requirement, project["dependencies"]):
            [bound] = (limit.version for limit in each.specifier if limit.operator == ">=")
            assert Version(installed[each.name]) == Version(bound), each
    pytest_there = (environment.bin / "pytest", "-p", "no:cacheprovider", "--basetemp")
    run(*pytest_there, tmp_path / "tests", *AT_THE_LOWER_BOUNDS, cwd=CHECKOUT)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The GPU build's usual platform")
def test_the_gpu_build_of_the_runtime_can_take_the_place_of_the_other(wheel, tmp_path):
    """Without CUDA's libraries, which are gigabytes and which a job for the CPU never loads."""
    environment = Environment(tmp_path)
    install_with_uv(environment, "--constraints", "requirements.lock", wheel)
    version = environment.versions()["onnxruntime"]

    environment.pip("uninstall", "--yes", "onnxruntime", "onnxruntime-gpu")
    environment.install(f"onnxruntime-gpu=={version}")

    providers = "import onnxruntime; print(onnxruntime.get_available_providers())"
    assert "CUDAExecutionProvider" in environment.run("python", "-c", providers).stdout
    environment.run("fusewright", "example", ".")
    given = ("model.onnx", "--calibration", "samples.npz", "--precision", "int8")
    environment.run("fusewright", "optimize", *given, "--out", "out")
    assert (tmp_path / "out/model.native.onnx").is_file()
