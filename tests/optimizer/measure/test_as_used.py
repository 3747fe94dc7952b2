"""Faults that single calls hide, and that show when a model is run as it is used."""

from itertools import pairwise

import numpy as np
import onnx_ir as ir
import pytest
from scipy.special import log_softmax

from fusewright.optimizer.measure.evaluator import Asked, Evaluator
from fusewright.optimizer.measure.inner_tensors import InnerTensors
from fusewright.optimizer.measure.whole import WholeEvaluator
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.runtimes.tap import run_of
from fusewright.optimizer.workload.decoder import Decoding
from tests.graphs import normal, run_model
from tests.optimizer import exports
from tests.optimizer.exports import save, workload_of

TEXTS = {"a.txt": "\n".join(exports.sentences(3, shortest=60, longest=60))}


def figures_of(candidate, workload, folder, is_final=False):
    samples, source = workload.roles.evaluation, workload.source.model
    evaluator = Evaluator(workload, source, InnerTensors(), samples, Asked(), folder, is_final)
    fidelity = evaluator.evaluate(save(folder / "candidate.onnx", candidate), candidate).fidelity
    return fidelity.metrics


def with_a_spoilt_cache(model):
    """It gives its keys back as its values, which no single call reads."""
    keys, values = (each.producer() for each in model.graph.outputs[1:3])
    values.replace_input_with(0, keys.inputs[0])
    return model


def with_scaled(model, weight, factor):
    value = model.graph.initializers[weight]
    value.const_value = ir.tensor(value.const_value.numpy() * np.float32(factor), name=weight)
    return model


def test_a_short_stream_still_has_an_interval(tmp_path):
    samples = {"a.npz": {"frame": normal(12, exports.BANDS)}}
    workload = workload_of(tmp_path, exports.stream_model(), evaluation=samples)
    candidate = with_scaled(exports.stream_model()["model.onnx"], "memory", 1.01)
    low, high = figures_of(candidate, workload, tmp_path)["sqnr_db"].interval
    assert high - low > 1


def test_a_spoilt_cache_shows_in_the_steps(tmp_path):
    workload = workload_of(tmp_path, exports.language_model(), evaluation={"a.txt": "a " * 9})
    spoilt, prompt = with_a_spoilt_cache(exports.causal_decoder()), workload.cases["prefill"]
    alone = (run_model(x, prompt, tmp_path)["logits"] for x in (spoilt, workload.source.model))
    np.testing.assert_array_equal(*alone)
    assert figures_of(exports.causal_decoder(), workload, tmp_path)["kl"].value < 1e-6
    assert figures_of(spoilt, workload, tmp_path)["kl"].value > 0.1


@pytest.mark.parametrize("is_final", [False, True])
def test_a_model_that_predicts_only_its_last_token_is_judged_on_all(is_final, tmp_path):
    text, files = "the cat sat on the old red mat and ran", exports.genai_model()
    workload = workload_of(tmp_path, files, evaluation={"a.txt": text})
    run, ids = run_of(Session(workload.source.path)), exports.ids_of(f"<s> {text}")
    decoding = Decoding(workload.decoder, run, run, {})
    nats = [-log_softmax(decoding.take([fed])[0])[next_] for fed, next_ in pairwise(ids)]
    figures = figures_of(files["model.onnx"], workload, tmp_path, is_final)
    assert figures["perplexity"].value == pytest.approx(np.exp(np.mean(nats)), rel=1e-3)


def test_the_file_for_steps_is_not_excused_by_the_one_for_prompts(tmp_path):
    workload = workload_of(tmp_path, exports.language_model_in_two(), evaluation=TEXTS)
    blurred = save(tmp_path / "b.onnx", with_scaled(exports.causal_decoder(), "w_logits", 0.7))
    prompt = with_scaled(exports.causal_decoder(takes_cache=False), "w_logits", 0.7)
    evaluator = WholeEvaluator(workload, Asked(), tmp_path)
    only_steps, both = (
        evaluator.evaluate([(first, None), (blurred, None)]).metrics["kl"].value
        for first in (workload.parts[0].source.path, save(tmp_path / "a.onnx", prompt))
    )
    assert 0.8 * both < only_steps < both


def test_an_encoder_is_judged_by_the_words_of_its_decoder(tmp_path):
    files = exports.speech_recognizer()
    workload = workload_of(tmp_path, files, evaluation=exports.spectra(6))
    encoder, decoder = ((each.source.path, None) for each in workload.parts)
    deaf = save(tmp_path / "deaf.onnx", with_scaled(files["encoder_model.onnx"], "w_bands", -1))
    evaluator = WholeEvaluator(workload, Asked(), tmp_path)
    same, other = (evaluator.evaluate([first, decoder]) for first in (encoder, (deaf, None)))
    assert same.metrics["wer"].value == 0 and not same.transcripts
    assert other.metrics["wer"].value > 20 and other.metrics["kl"].value > 0.1
    assert {*other.transcripts[0].original.split()} <= {*exports.WORDS}


def test_an_error_that_piles_up_in_a_state_is_caught(tmp_path):
    frames = {"frame": 1 + normal(100, exports.BANDS)}
    workload = workload_of(tmp_path, exports.stream_model(memory=1.0), None, {"a.npz": frames})
    leaky = exports.stream_model(memory=0.99)["model.onnx"]
    last = workload.roles.evaluation[-1].load()
    wanted, found = (run_model(x, last, tmp_path)["stateN"] for x in (workload.source.model, leaky))
    np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())
    sqnr = figures_of(leaky, workload, tmp_path)["sqnr_db"]
    assert sqnr.value < 10 and sqnr.samples == 100


def test_a_vocoders_noise_is_the_same_for_all_models(tmp_path):
    samples = {"a.npz": {"mel": normal(2, exports.BANDS, 24)}}
    workload = workload_of(tmp_path, exports.vocoder(gain=0.002), evaluation=samples)
    quieter = exports.vocoder(gain=0.001)["model.onnx"]
    assert figures_of(quieter, workload, tmp_path)["spectral_db"].value == pytest.approx(6.02, 0.01)
