from types import SimpleNamespace

from fusewright.optimizer.reporting.cautions import on_slower_phases


def phase(name, weight, before, after):
    speedup = before / after
    times = {"baseline_ms": before, "optimized_ms": after, "speedup": speedup}
    return SimpleNamespace(name=name, weight=weight, speedup_ci=(speedup, speedup), **times)


def cautions(prefill_ms):
    phases = [phase("prefill", 1, 100, prefill_ms), phase("decode", 32, 10, 5)]
    return [*on_slower_phases("model.onnx", SimpleNamespace(phases=phases))]


def test_a_slower_phase_is_named_with_the_request_at_which_the_gain_is_gone():
    [caution] = cautions(prefill_ms=116)
    assert "in prefill, at 0.86x" in caution and "10 times as much prefill" in caution
    assert cautions(prefill_ms=101) == []
