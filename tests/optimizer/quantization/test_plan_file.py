import pytest

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.quantization.plan import PlanFile


def test_a_plan_with_a_repeated_key_is_refused(tmp_path):
    (path := tmp_path / "plan.json").write_text(
        '{"seed": 1, "calibration_samples": 8, "measured_fusions": [], "outcome": "fused",'
        ' "portable": null, "native": null, "seed": 2}'
    )
    with pytest.raises(InvalidOptionsError, match="repeats a key, 'seed'"):
        PlanFile.read(path)
