"""What a report claims must hold on fresh inputs, at other shapes and batches, and in a stream."""

import itertools

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model
from tests.optimizer.random_workloads import random_workload

# Chance in the fresh samples, and the clipping that more of them meet.
SLACK_DB = 1.5


pytestmark = pytest.mark.usefixtures("even_layer_times")


def job_on(model, feeds, folder, **options):
    folder.mkdir(exist_ok=True)
    np.savez(folder / "samples.npz", **{n: np.stack([f[n] for f in feeds]) for n in feeds[0]})
    return optimizer.optimize(
        save_model(model, folder / "source.onnx"),
        folder / "out",
        calibration=folder / "samples.npz",
        options={"precision": "int8"} | options,
    )


def outputs_in_use(session, feeds, streams):
    state, results = {}, []
    for feed in feeds:
        results.append(session.run(feed | state))
        state = {"memory": results[-1]["carry"]} if streams and "memory" in feed else {}
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def broken_claims(workload, folder, **options):
    report = job_on(workload.model, [workload.draw() for _ in range(80)], folder, **options)
    out, original = folder / "out", Session(folder / "source.onnx", optimize=False)
    claims = {artifacts.MODEL: report.summary, artifacts.NATIVE_MODEL: report.summary.native}
    for (name, claim), shape in itertools.product(claims.items(), [(1, 8), (1, 37), (5, 3)]):
        # Where the report owns up to errors that pile up, its claim is for single steps.
        streams = not any(f"pile up in the state of {name}," in each for each in report.warnings)
        if claim is None or claim.outcome != "quantized":
            continue
        library = out / artifacts.NATIVE_LIBRARY if name == artifacts.NATIVE_MODEL else None
        feeds = [workload.draw(*shape) for _ in range(100)]
        got = outputs_in_use(Session(out / name, ops_library=library), feeds, streams)
        least = claim.fidelity.metrics["sqnr_db"].interval[0] - SLACK_DB
        for output, want in outputs_in_use(original, feeds, streams).items():
            found = 10 * np.log10(want.var(axis=0).mean() / np.square(got[output] - want).mean())
            if found < least:
                yield f"'{output}' of {name} has {found:.1f} dB at {shape}, not {least:.1f}"


# Any two of these traits meet in some case.
@pytest.mark.parametrize(
    ("seed", "kind", "has_state", "ending"),
    [
        (0, "conv", 0, "plain"),
        (2, "conv", 0, "sigmoid"),
        (4, "conv", 1, "softmax"),
        (7, "dense", 0, "softmax"),
        (9, "dense", 1, "plain"),
        (11, "dense", 1, "sigmoid"),
    ],
)
def test_the_reported_sqnr_holds_in_use(tmp_path, seed, kind, has_state, ending):
    workload = random_workload(seed, kind, has_state, ending)
    assert not list(broken_claims(workload, tmp_path))
    report = optimizer.Report.model_validate_json((tmp_path / "out/report.json").read_text())
    assert report.summary.outcome == "quantized"
    assert any("state 'memory'" in warning for warning in report.warnings) == bool(has_state)
    assert not any("'gain'" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("kind", "options", "forms"),
    [
        ("conv", {}, {"fp32"}),
        ("dense", {}, {"int8-dynamic", "int8-per-token"}),
        ("dense", {"target": "tensorrt"}, {"fp32"}),
    ],
)
def test_no_range_is_fitted_to_what_an_empty_state_feeds(tmp_path, kind, options, forms):
    workload = random_workload(0, kind, True, "plain")
    feeds = [workload.draw() for _ in range(40)]
    report = job_on(
        workload.model, feeds, tmp_path, native=False, accuracy={"min_sqnr_db": 0}, **options
    )
    first, *_, recurrent, last = (layer.precision for layer in report.layers)
    assert first.startswith("int8")
    assert {recurrent, last} <= forms


def test_a_layer_that_reads_a_setting_stays_in_float_and_the_others_do_not(tmp_path):
    model = parse_model(
        """g (float[1, 8, 9] x, float[1, 6, 1] speaker) => (float[1, 8, 9] y) {
            voice = Conv(speaker, v)  sum = Add(x, voice)  a = Conv(sum, w)  y = Conv(a, w)
        }""",
        v=normal(8, 6, 1, scale=0.3),
        w=normal(8, 8, 1, scale=0.3),
    )
    feeds = [{"x": x, "speaker": normal(1, 6, 1) + 2} for x in normal(40, 1, 8, 9)]
    report = job_on(model, feeds, tmp_path, native=False)
    assert [layer.precision for layer in report.layers] == ["fp32", "int8", "int8"]
    assert "same in every sample" in report.layers[0].reason
    assert any("'speaker' holds the same tensor" in each for each in report.warnings)


def test_a_job_scores_alike_with_and_without_a_seed_and_where_noise_sets_a_length(tmp_path):
    def job(seed):
        model = parse_model(
            f"""g (float[1, 16, 30] x) => (float[1, 16, L] y) {{
                mean = Conv(x, w)  noise = RandomNormalLike{seed}(mean)  z = Add(mean, noise)
                peak = ReduceMax<keepdims = 0>(noise)  long = Mul(peak, seven)
                length = Cast<to = 7>(long)  end = Unsqueeze(length, zero)
                cut = Slice(z, zero, end, two)  y = Conv(cut, w)
            }}""",
            w=normal(16, 16, 1, scale=0.25),
            seven=7.0,
            zero=[0],
            two=[2],
        )
        feeds = [{"x": x} for x in normal(40, 1, 16, 30)]
        return job_on(model, feeds, tmp_path / str(len(seed)), native=False)

    unseeded, seeded = job(""), job("<seed = 3.0>")
    assert unseeded.gate.passed
    assert [layer.precision for layer in unseeded.layers] == ["int8", "int8"]
    assert unseeded.summary.sqnr_db == pytest.approx(seeded.summary.sqnr_db, abs=1)
    delivered = Session(tmp_path / "0/out" / artifacts.MODEL)
    first, second = (delivered.run({"x": normal(1, 16, 30)})["y"][..., :5] for _ in range(2))
    assert np.abs(first - second).max() > 0.5


def test_scores_that_depend_on_the_batch_get_a_warning(tmp_path):
    workload = random_workload(0, "dense", True, "plain")
    report = job_on(workload.model, [workload.draw() for _ in range(40)], tmp_path)
    (warning,) = (each for each in report.warnings if "depend on the batch" in each)
    assert "of model.onnx" in warning
    assert "in padded batches" in report.summary.fidelity.sqnr_db_by_use


def test_a_note_says_when_the_sqnr_is_that_of_an_inner_tensor(tmp_path):
    model = parse_model(
        "g (float[1, 16] x) => (float[1, 16] y) { logits = MatMul(x, w)  y = Sigmoid(logits) }",
        w=np.eye(16),
    )
    feeds = [{"x": 20 * np.sign(x) + x} for x in normal(40, 1, 16)]
    report = job_on(model, feeds, tmp_path, native=False)
    (note,) = (each for each in report.notes if "inner tensor 'logits'" in each)
    assert f"{report.summary.sqnr_db:.1f} dB" in note


def test_a_state_that_grows_is_said_not_to_have_been_streamed(tmp_path):
    model = parse_model(
        """g (float[1, 1, 16] x, float[1, T, 16] past) => (float[1, U, 16] present) {
            key = MatMul(x, w)  present = Concat<axis = 1>(past, key)
        }""",
        w=normal(16, 16),
    )
    feeds = [{"x": x[:, :1], "past": x[:, 1:]} for x in normal(40, 1, 4, 16)]
    report = job_on(model, feeds, tmp_path, native=False)
    assert any("not judged as a stream: its state 'past'" in each for each in report.warnings)
