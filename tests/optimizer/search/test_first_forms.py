import numpy as np
import pytest

from fusewright.optimizer.search import mixed_precision
from tests.graphs import normal, parse_model
from tests.optimizer.targets.networks import run_job


@pytest.mark.parametrize(("outlier", "is_balanced"), [(1, False), (3000, True)])
def test_the_search_starts_from_balanced_layers_only_where_plain_ones_are_hopeless(
    tmp_path, monkeypatch, outlier, is_balanced
):
    class StartedError(Exception): ...

    def recover(self, plan, phase):
        raise StartedError(plan.layers["a"])

    monkeypatch.setattr(mixed_precision.Recoverer, "recover", recover)
    gains = np.r_[outlier, np.ones(63)]
    model = parse_model(
        "g (float[N, 4, 64] x) => (float[N, 4, 64] y) { [a] y = MatMul(x, w) }",
        w=normal(64, 64) / gains[:, None],
    )
    with pytest.raises(StartedError) as started:
        run_job(tmp_path, model, {"x": (normal(24, 4, 64) * gains).astype(np.float32)})
    assert started.value.args[0].balanced == is_balanced
