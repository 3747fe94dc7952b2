"""Valid reports for tests, without running the pipeline. Every figure here is made up."""

from datetime import UTC, datetime

from fusewright.optimizer.options import Options
from fusewright.optimizer.report import Report

BASELINE_MS = 24.0
ORIGINAL_BYTES = 46_800_000
# As it was stored before gates had a verdict.
RELEASED_INCONCLUSIVE_GATE = {
    "passed": True,
    "artifact": "model.onnx",
    "checks": [
        {
            "name": "min_sqnr_db",
            "limit": 18.0,
            "value": 17.0,
            "passed": True,
            "detail": "95% interval 15.5 to 19 on 16 samples. "
            "A default limit fails only if the whole interval misses it.",
            "interval": [15.5, 19.0],
        }
    ],
}


def make_report(**overrides):
    """An INT8 job that passed its gate and has a native model. A keyword replaces that field."""
    fields = {
        "created_at": datetime(2026, 1, 15, 9, 30, tzinfo=UTC),
        "duration_s": 74.2,
        "verdict": "model.onnx runs 2.00x faster in INT8, within the accuracy budget.",
        "summary": make_summary(),
        "gate": make_gate(),
        "notes": ["1 layer stays in float: it is slower in INT8."],
        "warnings": ["Only 60 samples fitted the ranges: send 100 or more."],
        "task": "classification",
        "options": Options(task="classification").model_dump(mode="json"),
        "model": {
            "file_name": "resnet.onnx",
            "size_bytes": ORIGINAL_BYTES,
            "opset": 17,
            "nodes": 69,
            "fused_nodes": 49,
            "inputs": [{"name": "image", "type": "float32", "shape": ["batch", 3, 224, 224]}],
            "outputs": [{"name": "scores", "type": "float32", "shape": ["batch", 1000]}],
        },
        "samples": {"calibration": 60, "held_out": 40, "evaluation": 200, "generated": False},
        "fusions": _fusions(),
        "candidates": _candidates(),
        "shapes": [
            {
                "shapes": {"image": [1, 3, 224, 224]},
                "timings": {
                    "original": make_timing(BASELINE_MS),
                    "model.onnx": make_timing(12.0),
                    "model.native.onnx": make_timing(9.6),
                },
            }
        ],
        "layers": [
            make_layer("stem", op="Conv+Relu"),
            make_layer("block1.conv", op="Conv+Add+Relu", before_ms=3.1, after_ms=1.4),
            make_layer("head", op="Gemm", precision="fp32", reason="It is slower in INT8."),
        ],
        "native_verification": make_native_verification(),
        "environment": {
            "fusewright": "0.1.0",
            "onnxruntime": "1.32.0",
            "python": "3.11.7",
            "platform": "Linux-6.1-x86_64",
            "cpu": "Test CPU",
            "cores": 2,
            "threads": 1,
        },
    }
    return Report.model_validate(fields | overrides)


def make_summary(**overrides):
    native = _model_summary("int8-native", 9.6, sqnr_db=24.1)
    return _model_summary("int8", 12.0, sqnr_db=24.6) | {"native": native} | overrides


def make_gate(*, passed=True):
    checks = [
        {"name": "min_sqnr_db", "limit": 10, "value": 24.6, "passed": True},
        {"name": "min_agreement", "limit": 95 if passed else 99, "value": 97.5, "passed": passed},
    ]
    return {"passed": passed, "checks": checks}


def make_timing(milliseconds):
    speedup = BASELINE_MS / milliseconds
    return {
        "p50_ms": milliseconds,
        "p95_ms": 1.1 * milliseconds,
        "p50_ci_ms": (0.98 * milliseconds, 1.02 * milliseconds),
        "delta_ms": milliseconds - BASELINE_MS,
        "speedup": speedup,
        "speedup_ci": (0.97 * speedup, 1.03 * speedup),
        "rounds": 30,
    }


def make_fidelity(sqnr_db, samples=200):
    interval = (sqnr_db - 0.4, min(sqnr_db + 0.4, 150))
    return {
        "samples": samples,
        "metrics": {
            "sqnr_db": {"value": sqnr_db, "interval": interval, "samples": samples},
            "agreement": {"value": 97.5, "interval": (94.3, 98.9), "samples": samples},
        },
        "output_sqnr_db": {"scores": sqnr_db},
        "worst_samples": [{"name": "sample 17", "sqnr_db": sqnr_db - 5}],
    }


def make_candidate(name, milliseconds, sqnr_db, **overrides):
    is_float = overrides.get("precision") == "fp32"
    size_ratio = 1.0 if is_float else 0.25
    return {
        "name": name,
        "precision": "int8",
        "native": False,
        "quantized_layers": 0 if is_float else 2,
        "timing": make_timing(milliseconds),
        "size_bytes": int(size_ratio * ORIGINAL_BYTES),
        "size_ratio": size_ratio,
        "peak_memory_mb": 160.0 if is_float else 85.0,
        "fidelity": make_fidelity(sqnr_db, samples=40),
        "within_budget": True,
        "on_frontier": True,
        "delivered_as": None,
        "verdict": "Another candidate is faster.",
    } | overrides


def make_layer(name, **overrides):
    return {
        "name": name,
        "op": "Conv",
        "precision": "int8",
        "sqnr_db": 31.0,
        "sensitivity_db": 38.5,
        "before_ms": 2.2,
        "after_ms": 1.1,
    } | overrides


def make_native_check(name, **overrides):
    return {
        "name": name,
        "op": "Conv+Relu",
        "sums_exact": True,
        "max_error_steps": 1,
        "kernel_ran": True,
        "fused_ms": 0.9,
        "unfused_ms": 1.08,
        "passed": True,
    } | overrides


def make_native_verification(**overrides):
    return {
        "library": {
            "abi_version": 1,
            "architecture": "x86_64",
            "min_glibc": "2.34",
            "instruction_set": "avx2",
        },
        "samples": 4,
        "layers": [make_native_check("stem"), make_native_check("block1.conv", op="Conv+Add+Relu")],
    } | overrides


def _model_summary(candidate, milliseconds, sqnr_db):
    timing = make_timing(milliseconds)
    return {
        "outcome": "quantized",
        "baseline_ms": BASELINE_MS,
        "optimized_ms": milliseconds,
        "speedup": timing["speedup"],
        "speedup_ci": timing["speedup_ci"],
        "sqnr_db": sqnr_db,
        "size_ratio": 0.25,
        "verified_on": "ONNX Runtime 1.32.0 on Test CPU",
        "candidate": candidate,
        "baseline_p95_ms": 1.1 * BASELINE_MS,
        "optimized_p95_ms": timing["p95_ms"],
        "speedup_over_unoptimized": 1.4 * timing["speedup"],
        "noisy": False,
        "size_bytes": ORIGINAL_BYTES // 4,
        "peak_memory_mb": 85.0,
        "fidelity": make_fidelity(sqnr_db),
    }


def _candidates():
    won = "The fastest of its kind within the budget."
    return [
        make_candidate("original", BASELINE_MS, 150, precision="fp32", verdict="The baseline."),
        make_candidate("fused", 23.8, 128, precision="fp32", delivered_as="model.fused.onnx"),
        make_candidate("int8", 12.0, 24.6, delivered_as="model.onnx", verdict=won),
        make_candidate(
            "int8-native", 9.6, 24.1, native=True, delivered_as="model.native.onnx", verdict=won
        ),
    ]


def _fusions():
    return [
        {
            "rule": "conv-batchnorm",
            "description": "Fold BatchNorm into the Conv before it",
            "fired": ["stem", "block1.conv"],
            "declined": [
                {"node": "branch.norm", "reason": "The Conv's output has another reader."}
            ],
        },
        {"rule": "matmul-add", "description": "Turn MatMul and Add into Gemm"},
    ]
