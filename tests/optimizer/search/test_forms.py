import json
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.options import Options
from fusewright.optimizer.quantization.plan import BLOCKS
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.search.forms import find_forms
from fusewright.optimizer.targets.catalogue import TARGETS
from fusewright.optimizer.workload.roles import assign_roles
from fusewright.optimizer.workload.states import InputUse
from fusewright.optimizer.workload.workload import Workload
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated
from tests.optimizer.targets.networks import run_job

IDS = np.random.default_rng(0).integers(0, 200, (24, 6, 1))
SAMPLES = {"ids": IDS, "c": np.ones(len(IDS), bool)}


def tagger():
    """The samples never take the second branch, which shares one of its two weights."""
    return parse_model(
        """g (int64[6, 1] ids, bool c) => (float[6, 1, 1, 64] y) {
            [words] rows = Gather(table, ids)
            [memory] h = LSTM<hidden_size = 64>(rows, wx, wh)
            y = If(c) <
                then_branch = t () => (float[6, 1, 1, 64] p) { [taken] p = MatMul(h, shared) },
                else_branch = e () => (float[6, 1, 1, 64] r) {
                    [own] q = MatMul(h, v)  s = Tanh(q)  [twin] r = MatMul(s, shared)
                }>
        }""",
        table=normal(200, 64),
        wx=normal(1, 256, 64, scale=0.1),
        wh=normal(1, 256, 64, seed=1, scale=0.1),
        shared=normal(64, 64),
        v=normal(64, 64, seed=1),
    )


def run(folder, **options):
    report = run_job(folder, tagger(), SAMPLES, native=False, **options)
    return report, {layer.name: layer for layer in report.layers}


@pytest.fixture(scope="module")
def in_int8(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    return folder, *run(folder, precision="int8")


def test_every_kind_is_quantized_and_timed(in_int8):
    _, report, layers = in_int8
    assert {name: layer.precision for name, layer in layers.items()} == {
        "words": "int8-weights",
        "memory": "int8-dynamic",
        "taken": "int8-dynamic",
        "own": "int8-weights",
        "twin": "int8-dynamic",
    }
    assert all(layers[name].after_ms for name in ("words", "memory", "taken"))
    assert report.summary.size_ratio < 0.32


def test_the_report_says_which_layers_no_sample_checked(in_int8):
    _, report, layers = in_int8
    assert "no sample runs" in layers["own"].reason
    (warning,) = (each for each in report.warnings if "was not checked" in each)
    assert "and 1 more" in warning and "'taken'" not in warning


def test_a_branch_that_only_calibration_runs_counts_as_unchecked(tmp_path, even_layer_times):
    is_first = np.ones(len(IDS), bool)
    is_first[assign_roles(range(len(IDS)), [], Options().seed).calibration[:3]] = False
    samples = SAMPLES | {"c": is_first}
    report = run_job(tmp_path, tagger(), samples, native=False, precision="int8")
    assert next(x for x in report.layers if x.name == "own").precision == "int8-weights"
    assert any("was not checked" in each for each in report.warnings)


def test_layers_that_a_plan_never_heard_of_stay_in_float(in_int8):
    folder = in_int8[0]
    plan = json.loads((folder / "out" / artifacts.PLAN).read_text())
    plan["portable"]["layers"] = {"twin": {"precision": "int8-blockwise"}}
    (folder / "older.json").write_text(json.dumps(plan))
    report, layers = run(folder, name="again", plan=folder / "older.json", precision="int8")
    assert {name for name in layers if layers[name].precision != "fp32"} == {"taken", "twin"}
    assert any("release 1.22 or later" in note for note in report.notes)


@pytest.mark.parametrize(
    ("precision", "unchecked", "most"), [("fp16", "fp16", 0.52), ("int4", "int8-weights", 0.3)]
)
def test_the_formats_for_size_reach_every_kind(tmp_path, precision, unchecked, most):
    report, layers = run(tmp_path, precision=precision, accuracy={"min_sqnr_db": 8})
    assert layers["taken"].precision == layers["twin"].precision != "fp32"
    assert layers["own"].precision == unchecked
    assert report.summary.size_ratio < most
    assert any("was not checked" in each for each in report.warnings) == (precision == "int4")


def test_another_compiler_gets_none_of_the_runtimes_own_ops(tmp_path):
    _, layers = run(tmp_path, precision="int8", target="tensorrt")
    assert "no INT8 form of LSTM" in layers["memory"].reason
    model = ir.load(tmp_path / "out" / artifacts.MODEL)
    assert {node.domain for node in model.graph.all_nodes()} == {""}


@pytest.mark.parametrize(
    ("rows", "feedback", "target", "is_offered"),
    [
        (1, {}, "cpu", True),
        (32, {}, "cpu", False),
        (32, {"y": "x"}, "cpu", True),
        (1, {}, "openvino", False),
    ],
)
def test_blocks_are_for_large_layers_with_few_rows(tmp_path, rows, feedback, target, is_offered):
    graph = f"g (float[{rows}, 64] x) => (float[{rows}, 16384] y) {{ y = MatMul(x, w) }}"
    net = Calibrated(parse_model(graph, w=normal(64, 16384)), tmp_path, rules=TARGETS[target].rules)
    workload = Workload(None, "generic", None, InputUse(feedback), {})
    job = SimpleNamespace(options=Options(), runtime=CPU, workload=workload)
    forms = find_forms(SimpleNamespace(job=job, quantizer=net.quantizer, unexercised={}), {})
    assert ({"y.node": BLOCKS} in [*forms.rivals, *forms.careful]) == is_offered
