"""Reports of a decoder, and of a model in two parts. Every figure here is made up."""

from fusewright.optimizer.options import Options
from tests.optimizer.reporting.render.cases import make_graphs
from tests.optimizer.reports import (
    make_candidate,
    make_fidelity,
    make_layer,
    make_report,
    make_summary,
    make_timing,
)

SAID = {"name": "07.wav", "original": "The tide is high.", "optimized": "The tie is high."}


def fidelity_with(sqnr_db=0.3, transcripts=(), **metrics):
    fidelity = make_fidelity(sqnr_db)
    fidelity["metrics"] = {"sqnr_db": fidelity["metrics"]["sqnr_db"]} | {
        name: {"value": value, "interval": (0.999 * value, 1.001 * value), "samples": 200}
        for name, value in metrics.items()
    }
    return fidelity | {"transcripts": transcripts}


def decoder_report(**overrides):
    fidelity = fidelity_with(agreement=93.0, kl=0.0123, perplexity=21.5, perplexity_of_original=21)
    check = {"name": "max_kl", "limit": 0.02, "value": 0.0123, "passed": True}
    fields = _judged_by("kl", fidelity, _decoding) | {
        "task": "text-generation",
        "verdict": "The INT8 model is 2.00x as fast as the original.",
        "workload": "A decoder with a cache of keys and values.",
        "gate": {"passed": True, "checks": [check]},
        "files": ["tokenizer.json", "1_Pooling/config.json"],
    }
    return make_report(**fields | overrides)


def parts_report(**overrides):
    """Only its decoder has a native file."""

    def phases(speedup):
        return [_phase("encode", {"features": [1, 80, 3000]}, 1, 10, speedup), *_decoding(speedup)]

    fidelity = fidelity_with(transcripts=[SAID], wer=2.5, true_wer=9.0, true_wer_of_original=8.0)
    check = {"name": "max_wer", "limit": 2, "value": 2.5, "passed": False}
    encoder = ["encoder.onnx", "encoder.fused.onnx"]
    decoder = ["decoder.onnx", "decoder.onnx.data", "decoder.native.onnx", "decoder.fused.onnx"]
    fields = _judged_by("wer", fidelity, phases) | {
        "task": "speech-recognition",
        "verdict": "The INT8 model is 2.00x as fast as the original.",
        "workload": "An encoder and a decoder that turn sound into text.",
        "model": make_report().model.model_copy(update={"file_name": "whisper.tar"}),
        "gate": {"passed": False, "checks": [check]},
        "layers": [make_layer("fc1", part="encoder.onnx"), make_layer("fc1", part="decoder.onnx")],
        "parts": [_part("encoder", has_native=False), _part("decoder", has_native=True)],
        "files": [*encoder, *decoder, "config.json", "tokenizer.json"],
    }
    return make_report(**fields | overrides)


def _part(stem, has_native):
    plain = make_report()
    return {
        "name": f"{stem}.onnx",
        "native_name": f"{stem}.native.onnx" if has_native else None,
        "fused_name": f"{stem}.fused.onnx",
        "model": plain.model,
        "summary": make_summary() if has_native else make_summary(native=None),
        "candidates": plain.candidates if has_native else plain.candidates[:-1],
        "graphs": make_graphs(),
    }


def _judged_by(metric, fidelity, phases):
    def candidate(name, milliseconds, score, **more):
        scores = fidelity_with(**{metric: score})
        return make_candidate(name, milliseconds, 0, fidelity=scores, **more)

    score = fidelity["metrics"][metric]["value"]
    native = make_summary()["native"] | {"fidelity": fidelity, "phases": phases(2.5)}
    speedups = {"original": 1, "model.onnx": 2, "model.native.onnx": 2.5}
    return {
        "options": Options().model_dump(mode="json"),
        "summary": make_summary(fidelity=fidelity, sqnr_db=0.3, phases=phases(2), native=native),
        "candidates": [
            candidate("original", 24, 0, precision="fp32", verdict="The baseline."),
            candidate("int8", 12, score, delivered_as="model.onnx"),
            candidate(
                "int8-native", 9.6, 1.2 * score, native=True, delivered_as="model.native.onnx"
            ),
        ],
        "shapes": [
            {
                "name": each["name"],
                "shapes": each["shapes"],
                "timings": {name: make_timing(24 / gain) for name, gain in speedups.items()},
            }
            for each in phases(1)
        ],
    }


def _decoding(speedup):
    def shapes(new, past):
        caches = {f"past.{index}": [1, 3, past, 64] for index in range(60)}
        return {"input_ids": [1, new], "attention_mask": [1, past + new], **caches}

    return [
        _phase("prefill", shapes(128, 0), 1, 8, speedup, tokens=128),
        _phase("decode", shapes(1, 128), 32, 0.5, speedup, tokens=1),
    ]


def _phase(name, shapes, weight, milliseconds, speedup, tokens=None):
    return {
        "name": name,
        "shapes": shapes,
        "weight": weight,
        "baseline_ms": milliseconds,
        "optimized_ms": milliseconds / speedup,
        "speedup": speedup,
        "speedup_ci": (0.97 * speedup, 1.03 * speedup),
        "baseline_tokens_per_s": tokens and 1000 * tokens / milliseconds,
        "optimized_tokens_per_s": tokens and 1000 * tokens / milliseconds * speedup,
    }
