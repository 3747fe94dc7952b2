import os
import subprocess
import sys

import pytest

from fusewright.optimizer.process import resources

V2 = "30 20 0:26 {root} {top}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 20 0:27 {root} {top}/{name} rw,nosuid - cgroup cgroup rw,{name}"
OTHER = "20 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A host with 64 cores, and the files of /proc and /sys that a test gives it."""

    def lay_out(memberships, files, root="/"):
        mounts = [OTHER, V2.format(root=root, top=tmp_path)]
        mounts += [
            V1.format(root=root, top=tmp_path, name=name)
            for name in ("cpuset", "cpu,cpuacct", "memory")
        ]
        for name, text in {"cgroup": memberships, "mountinfo": "\n".join(mounts), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "_SELF", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    return lay_out


def version_1(folder, quota):
    group = f"cpu,cpuacct/{folder}"
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("memberships", "files", "root", "cores"),
    [
        ("0::/", {"unified/cpu.max": "400000 100000"}, "/", 4),
        ("0::/", {"unified/cpu.max": "75000 50000"}, "/", 2),
        ("0::/", {"unified/cpu.max": "10000 100000"}, "/", 1),
        ("0::/", {"unified/cpu.max": "max 100000"}, "/", 64),
        ("0::/", {"unified/cpu.max": "12800000 100000"}, "/", 64),
        (
            "0::/pod/a:b",
            {"unified/pod/cpu.max": "300000 100000", "unified/pod/a:b/cpu.max": "max 100000"},
            "/",
            3,
        ),
        ("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/", version_1("job", 200_000), "/", 2),
        ("2:cpu,cpuacct:/docker/c0ffee", version_1(".", 500_000), "/docker/c0ffee", 5),
        ("2:cpu,cpuacct:/", version_1(".", -1), "/", 64),
        ("2:cpu,cpuacct:/mine", version_1("another", 100_000), "/", 64),
    ],
)
def test_the_cores_follow_the_tightest_quota(container, memberships, files, root, cores):
    container(memberships, files, root)
    assert resources.available_cores() == cores


def test_a_system_without_cgroups_goes_by_the_affinity(container):
    assert resources.available_cores() == 64


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/a/b", {"unified/a/memory.max": 1 << 28, "unified/a/b/memory.max": "max"}),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": 1 << 28}),
    ],
)
def test_the_memory_follows_the_tightest_limit(container, memberships, files):
    container(memberships, files)
    assert resources.available_memory_bytes() == 1 << 28


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
def test_blas_the_runtime_and_our_pool_start_no_more_threads_than_the_quota(container, tmp_path):
    container("0::/", {"unified/cpu.max": "100000 100000"})
    script = f"""
import os, pathlib
read = pathlib.Path.read_bytes
pathlib.Path.read_bytes = lambda p: read(pathlib.Path(str(p).replace("/proc/self", "{tmp_path}")))
import fusewright.optimizer, numpy, threadpoolctl
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.process.parallel import workers
from tests.graphs import parse_model
path = pathlib.Path("{tmp_path}/model.onnx")
session = Session(save_model(parse_model("g (float x) => (float y) {{ y = Relu(x) }}"), path))
blas = max(each["num_threads"] for each in threadpoolctl.threadpool_info())
with workers() as pool:
    print(blas, session.threads, pool._max_workers)
"""
    variables = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    found = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert found.split() == ["1", "1", "1"]
