"""Options that, between them, set every field and name every target and precision."""

from typing import get_args

from fusewright.optimizer.options import Precision, Target

_LIMITS = {
    "min_sqnr_db": 21.5,
    "min_agreement": 97,
    "max_top1_drop": 0,
    "min_cosine": 0.99,
    "min_mask_iou": 0.9,
    "min_box_f1": 0.8,
    "min_rank_correlation": 0.98,
    "max_kl": 0.09,
    "max_wer": 2,
    "max_spectral_db": 1,
}


def option_sets(baseline_job="earlier"):
    costs = {"min_speedup": 1.5, "max_latency_ms": 20, "max_size_mb": 0.5, "max_regression_pct": 0}
    most = {
        "threads": 2,
        "platforms": ["linux-aarch64", "windows-x86_64"],
        "runtime_version": "1.20",
        "shapes": [{"x": [1, 3]}, {"x": [8, 3]}],
        "outputs": ["y"],
        "task": "detection",
        "state": {"h_out": "h"},
        "accuracy": _LIMITS,
        "calibration_method": "mse",
        "exclude": ["/head/*", 'odd, "name"'],
        "preprocess": {
            "preset": "yolo",
            "size": [320, 640],
            "resize": "bicubic",
            "crop": 0.875,
            "mean": 0.5,
            "std": [1, 2e-05, 3],
            "channel_order": "bgr",
            "sample_rate": 16_000,
            "frame": 576,
            "hop": 512,
        },
        "time_budget_s": 0.5,
        "include_samples": False,
        "seed": 2**63 - 1,
        "gate": _LIMITS | costs | {"baseline_job": baseline_job, "artifact": "model.native.onnx"},
        "webhook": "https://ci.invalid/hook?token=1",
        "name": "a, b",
        "version": "007",
        "tags": ["main", "y z"],
    }
    pairs = zip(get_args(Target), get_args(Precision), strict=True)
    machines = [
        {"target": target, "precision": precision, "real_hardware": True, "native": False}
        for target, precision in pairs
    ]
    return [most, {"batch_size": 4, "point": 3}, *machines]
