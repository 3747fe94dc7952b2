import pytest

from fusewright.optimizer.measure.profile import Profiler


def level_layer_times(monkeypatch, tmp_path):
    """For whole jobs that are quick, and whose plans do not depend on the machine's pace."""

    def compare(profiler, paths, ops_library=None):
        return [dict.fromkeys(filter(None, profiler.owners.values()), 1.0) for _ in paths]

    monkeypatch.setattr(Profiler, "compare", compare)
    monkeypatch.setattr("fusewright.optimizer.measure.latency._MAX_ROUNDS", 7)
    monkeypatch.setattr(
        "fusewright.optimizer.measure.memory._STATUS", tmp_path / "spares a subprocess"
    )


@pytest.fixture
def even_layer_times(monkeypatch, tmp_path):
    level_layer_times(monkeypatch, tmp_path)
