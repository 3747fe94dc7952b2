"""What the reports of a whole job say of its format, on a target that this machine cannot run."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.graphs import normal, parse_model

EMBEDDER = """g (int64[1, 6] ids) => (float[1, 6, 64] y) {
    [words] rows = Gather(table, ids)  [mix] y = MatMul(rows, w)
}"""


@pytest.mark.parametrize("precision", ["fp16", "int4"])
def test_every_file_names_the_format_and_none_claims_a_time(precision, tmp_path, monkeypatch):
    monkeypatch.setitem(TARGETS, "arm64", replace(TARGETS["arm64"], find_runtime=lambda: None))
    model = parse_model(EMBEDDER, table=normal(200, 64), w=normal(64, 64))
    samples = tmp_path / "samples.npz"
    np.savez(samples, ids=np.random.default_rng(0).integers(0, 200, (30, 6)))
    options = {"precision": precision, "target": "arm64", "accuracy": {"min_sqnr_db": 5}}

    report = optimizer.optimize(
        save_model(model, tmp_path / "m.onnx"), tmp_path / "o", calibration=samples, options=options
    )

    steps = [(node.name, node.precision) for node in report.graphs.after.nodes[1:-1]]
    assert steps == [(layer.name, layer.precision) for layer in report.layers]
    assert steps == [("words", precision), ("mix", precision)]
    for name in ("report.md", "report.html", "junit.xml"):
        said = (tmp_path / "o" / name).read_text().rpartition("</style>")[2]
        assert f"The {precision.upper()} model is untimed" in said
        assert not re.search(r"INT8|\d ms\b|\d\.\d\dx", said)
