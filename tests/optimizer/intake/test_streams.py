"""Samples that leave a model's state out."""

import numpy as np
import pytest

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.workload.drivers.stream import unbroken_pieces
from tests.graphs import normal
from tests.optimizer.exports import BANDS, DEPTH, stream_model, workload_of

FRAMES = normal(36, BANDS)
ODD_NAMES = ("carry", "total")


def test_each_file_is_a_stream_that_starts_from_zeros(tmp_path):
    files = stream_model(memory=0.5)
    samples = {"a.npz": {"frame": FRAMES[:3]}, "b.npz": {"frame": FRAMES[3:5]}}
    workload = workload_of(tmp_path, files, evaluation=samples)
    added = FRAMES @ files["model.onnx"].graph.initializers["w_bands"].const_value.numpy()
    zeros = np.zeros(DEPTH)
    states = [each.load()["state"][0] for each in workload.roles.evaluation]
    wanted = [zeros, added[0], added[0] / 2 + added[1], zeros, added[3]]
    np.testing.assert_allclose(states, wanted, atol=1e-5)
    assert "2 streams of up to 3 steps" in workload.description


def test_files_of_one_step_are_one_stream(tmp_path):
    samples = {f"{n}.npz": {"frame": FRAMES[n : n + 1]} for n in range(11)}
    steps = workload_of(tmp_path, stream_model(), evaluation=samples).roles.evaluation
    [stream] = unbroken_pieces(steps)
    np.testing.assert_array_equal([each.load()["frame"][0] for each in stream], FRAMES[:11])


def test_roles_go_to_whole_pieces(tmp_path):
    roles = workload_of(tmp_path, stream_model(), {"a.npz": {"frame": FRAMES}}).roles
    steps = [
        [x.step for x in role] for role in (roles.calibration, roles.held_out, roles.evaluation)
    ]
    assert sorted(np.concatenate(steps)) == [*range(36)]
    assert [len({step // 3 for step in role}) for role in steps] == [8, 2, 2]
    assert len({step // 3 for step in steps[0][:6]}) > 2, "calibration starts all over the stream"


def test_samples_that_bring_their_states_stay_single_calls(tmp_path):
    samples = {"a.npz": {"frame": FRAMES, "state": normal(36, DEPTH)}}
    workload = workload_of(tmp_path, stream_model(), samples)
    assert (workload.driver, workload.inputs.feedback) == (None, {"stateN": "state"})


def test_the_option_pairs_what_names_do_not(tmp_path):
    samples = {"a.npz": {"frame": FRAMES[:3]}}
    with pytest.raises(BadInputError, match=r"no array for the input 'carry'.*the option `state`"):
        workload_of(tmp_path, stream_model(ODD_NAMES), samples)
    workload = workload_of(tmp_path, stream_model(ODD_NAMES), samples, state={"total": "carry"})
    assert "with the state 'carry'" in workload.description


def test_a_pair_that_does_not_fit_is_refused(tmp_path):
    samples = {"a.npz": {"frame": FRAMES[:3]}}
    with pytest.raises(BadInputError, match="Fed its own state, the model does not run"):
        workload_of(tmp_path, stream_model(ODD_NAMES), samples, state={"speech": "carry"})
