import numpy as np
import pytest

from fusewright.optimizer.fusion.tuning import Tuner
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from tests.graphs import op_types, run_model
from tests.optimizer.fusion.harness import always_faster, fuse_model, never_faster
from tests.optimizer.fusion.transformers import decoder, decoder_feed, encoder, encoder_feed


def tune(model, folder, is_faster=never_faster, given=None, **options):
    """The tuned model, and how often each rule fired."""
    tuner = Tuner(folder, is_faster, given)
    tuned = tuner.tuned(model, **options)
    return tuned, {each.rule: len(each.fired) for each in tuner.fusions}


def assert_same(model, tuned, feed, folder):
    wanted = run_model(model, feed, folder, optimize=False)
    for name, found in run_model(tuned, feed, folder).items():
        np.testing.assert_allclose(found, wanted[name], atol=2e-5, strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7)])
def test_an_encoder_gets_the_attention_kernel_and_keeps_its_layernorm_apart(tmp_path, shape):
    tuned, fired = tune(encoder(), tmp_path)
    assert fired == {"sum-before-layernorm": 1, "multi-head-attention": 1}
    assert "Softmax" not in op_types(tuned)
    assert_same(encoder(), tuned, encoder_feed(*shape), tmp_path)


def test_an_add_of_unknown_size_is_in_no_danger(tmp_path):
    model = encoder()
    model.graph[-2].outputs[0].shape = None
    assert tune(model, tmp_path)[1] == {"multi-head-attention": 1}


def test_masked_attention_stays_spelled_out(tmp_path):
    assert tune(encoder(mask=True), tmp_path)[1] == {"sum-before-layernorm": 1}


@pytest.mark.parametrize("shape", [(1, 1, 0), (1, 1, 9), (3, 5, 0), (2, 3, 4), (3, 2, 1, 1)])
def test_a_decoder_rotates_in_one_op_and_copies_no_cache(tmp_path, shape):
    tuned, fired = tune(decoder(), tmp_path)
    assert fired == {"grouped-heads": 2, "rotary-embedding": 2}
    assert op_types(tuned).count("Expand") == 2, "only the tables of angles, once"
    assert_same(decoder(), tuned, decoder_feed(*shape), tmp_path)


def test_other_angles_and_another_order_of_heads_are_left_alone(tmp_path):
    model = decoder(second_half="other", repeated_axis=1)
    assert tune(model, tmp_path) == (model, {})


@pytest.mark.parametrize("plain_wins", [False, True])
def test_the_first_model_decides_for_the_job(tmp_path, plain_wins):
    timed = []

    def is_faster(plain, tuned):
        timed.append(["Sum" in op_types(each) for each in (plain, tuned)])
        return plain_wins

    tuner = Tuner(tmp_path, is_faster)
    assert ["Sum" in op_types(tuner.tuned(encoder())) for _ in range(2)] == [not plain_wins] * 2
    assert timed == [[False, True]]


def test_a_model_that_the_runtime_refuses_stays_plain(tmp_path):
    def refuse(plain, tuned):
        raise RuntimeRefusalError("no such op")

    model = encoder()
    assert tune(model, tmp_path, refuse) == (model, {})


@pytest.mark.parametrize("given", [[], ["multi-head-attention"]])
def test_a_replay_applies_its_rules_untimed(tmp_path, given):
    assert list(tune(encoder(), tmp_path, always_faster, given)[1]) == given


def test_lowering_keeps_its_attention_and_its_residuals(tmp_path):
    model = encoder()
    assert tune(model, tmp_path, for_lowering=True)[0] is model
    assert "RotaryEmbedding" in op_types(tune(decoder(), tmp_path, for_lowering=True)[0])


@pytest.mark.parametrize("tunes", [False, True])
def test_the_float_model_is_tuned_on_request(tmp_path, tunes):
    outcome = fuse_model(encoder(), tmp_path, is_faster=always_faster, tunes=tunes)
    assert ("MultiHeadAttention" in outcome.ops) == tunes
    assert "MultiHeadAttention" not in outcome.shared_ops
