"""Has a release write the files that every later version must still open.

Before a release that changes a stored format or adds to the interface, install its commit in a
new environment and run, from the checkout:

    ENVIRONMENT/bin/python -P tests/releases/record.py COMMIT

The tests then cover stored/COMMIT as well. Never record a release again to make a test pass.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import onnx

HERE = Path(__file__).resolve().parent
FUSEWRIGHT = Path(sys.executable).with_name("fusewright")
# The kernels' library is left out: it is large, and serves one architecture.
KEPT_OF_A_RUN = ("model.onnx", "model.native.onnx", "plan.json", "report.json")
PORTABLE_INT8 = {"precision": "int8", "native": False, "name": "tiny", "tags": ["stored"]}
GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[N, 3, 8, 8] image) => (float[N, 4] scores) {
    [stem] a = Conv<pads = [1, 1, 1, 1]>(image, w1)
    [norm] b = BatchNormalization(a, gain, shift, mean, variance)
    [stem_relu] c = Relu(b)
    [block] d = Conv<pads = [1, 1, 1, 1]>(c, w2, b2)
    [residual] e = Add(d, c)
    [block_relu] f = Relu(e)
    [pool] g = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(f)
    [flatten] h = Flatten(g)
    [head] scores = Gemm<transB = 1>(h, w3, b3)
}
"""


def write_inputs(folder):
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (4, 64), "b2": 16, "b3": 4}
    weights = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    weights |= {name: rng.normal(0, 0.1, 16) for name in ("shift", "mean")}
    weights |= {name: rng.uniform(0.5, 1.5, 16) for name in ("gain", "variance")}
    model = onnx.parser.parse_model(GRAPH)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    # Few levels, so that the file is small.
    images = rng.integers(-4, 5, (48, 3, 8, 8)) / 4 * rng.integers(1, 4, (48, 3, 1, 1))
    np.savez_compressed(folder / "samples.npz", image=np.float32(images))


def write_run(inputs, work, folder):
    given = [inputs / "model.onnx", "--calibration", inputs / "samples.npz", "--precision", "int8"]
    subprocess.run([FUSEWRIGHT, "optimize", *given, "--out", work / "out"], check=True)
    folder.mkdir()
    for name in KEPT_OF_A_RUN:
        shutil.copyfile(work / "out" / name, folder / name)


@contextmanager
def serving(work, key, workers):
    # A worker is named after its host.
    (work / "sitecustomize.py").write_text("import socket; socket.gethostname = lambda: 'host'")
    variables = {k: v for k, v in os.environ.items() if not k.startswith("FUSEWRIGHT_")}
    command = [FUSEWRIGHT, "serve", "--port", "0", "--data-dir", "data", "--workers", str(workers)]
    with subprocess.Popen(
        command, cwd=work, env=variables | {"PYTHONPATH": work}, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            headers = {"Authorization": f"Bearer {key}"}
            with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as api:
                yield api
        finally:
            server.terminate()


def run_jobs(inputs, work, key):
    """One job of each kind and status. Returns their ids."""
    model = ("model.onnx", (inputs / "model.onnx").read_bytes())
    samples = ("samples.npz", (inputs / "samples.npz").read_bytes())
    jobs = {}

    def submit(role, status, options, route="jobs", **files):
        job = api.post(
            f"/v1/{route}",
            params={"wait": 0 if status == "queued" else 500},
            headers={"Idempotency-Key": role},
            data={"options": json.dumps(options)},
            files={"model": model, **files},
        ).json()
        assert job["status"] == status, job
        jobs[role] = job["id"]

    with serving(work, key, workers=1) as api:
        submit("optimized", "succeeded", PORTABLE_INT8, calibration=samples)
        int8 = ("int8.onnx", api.get(f"/v1/jobs/{jobs['optimized']}/artifacts/model.onnx").content)
        too_large = {"gate": {"max_size_mb": 0.001}}
        submit(
            "compared", "succeeded", too_large, "comparisons", candidate=int8, evaluation=samples
        )
        submit("failed", "failed", {}, calibration=("wrong.npz", b"no samples"))
    with serving(work, key, workers=0) as api:
        submit("cancelled", "queued", {})
        api.post(f"/v1/jobs/{jobs['cancelled']}/cancel").raise_for_status()
        against = {"precision": "fp32", "gate": {"baseline_job": jobs["optimized"]}}
        submit("queued", "queued", against, calibration=samples)
    return jobs


def write_service(inputs, work, folder):
    create = [FUSEWRIGHT, "keys", "create", "stored", "--data-dir", work / "data"]
    key = subprocess.check_output(create, text=True).strip()
    jobs = run_jobs(inputs, work, key)
    routes = ["/v1/models", "/v1/datasets", *(f"/v1/jobs/{id}" for id in jobs.values())]
    with serving(work, key, workers=0) as api:
        answers = {route: api.get(route).raise_for_status().json() for route in routes}
        logs = {role: api.get(f"/v1/jobs/{id}/logs").text for role, id in jobs.items()}
        metrics = re.findall(r"^# TYPE (fusewright_.+)", api.get("/metrics").text, re.MULTILINE)
        (folder / "openapi.json").write_bytes(api.get("/openapi.json").content + b"\n")
    record = {"key": key, "jobs": jobs, "answers": answers, "logs": logs, "metrics": metrics}
    (folder / "service.json").write_text(json.dumps(record) + "\n")


def pack(data, archive):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        tar.add(data, "data", filter=anonymous)


def refuse_traces_of_this_machine(*folders):
    host = socket.gethostname()
    traces = [
        tempfile.gettempdir(),
        str(HERE),
        sys.prefix,
        f"{Path.home()}/",
        f"{host}:",
        f"@{host}",
    ]
    for file in (file for folder in folders for file in folder.rglob("*") if file.is_file()):
        content = file.read_bytes()
        if found := [trace for trace in traces if trace.encode() in content]:
            sys.exit(f"{file} holds {found[0]}. Do not commit this recording.")


def record(folder):
    inputs = folder / "inputs"
    write_inputs(inputs)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        interface = [sys.executable, "-P", HERE / "interface.py"]
        (folder / "interface.json").write_bytes(subprocess.check_output(interface, cwd=work))
        write_run(inputs, work, folder / "run")
        write_service(inputs, work, folder)
        pack(work / "data", folder / "data.tar.xz")
        refuse_traces_of_this_machine(folder, work / "data")


if __name__ == "__main__":
    record(HERE / "stored" / sys.argv[1])
