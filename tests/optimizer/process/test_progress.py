import pytest

from fusewright.optimizer.process.progress import Stage, Tracker


@pytest.fixture
def events():
    return []


@pytest.fixture
def tracker(events):
    return Tracker(events.append)


def test_the_stages_cover_a_run_from_zero_to_one_without_gaps(tracker, events):
    for stage in Stage:
        tracker.start(stage, "begin")
        tracker.advance(1.0)

    starts, ends = [e.progress for e in events[::2]], [e.progress for e in events[1::2]]
    assert [event.stage for event in events[::2]] == list(Stage)
    assert [*starts, 1.0] == [0.0, *ends]
    assert all(start < end for start, end in zip(starts, ends, strict=True))


def test_a_share_moves_in_proportion_and_stops_at_the_end_of_its_stage(tracker, events):
    tracker.start(Stage.QUANTIZE, "begin")
    for share in (0.5, 1.0, 3.0):
        tracker.advance(share)

    start, half, end, beyond = (event.progress for event in events)
    assert half == pytest.approx((start + end) / 2, abs=1e-3)
    assert beyond == end


def test_progress_never_goes_back(tracker, events):
    tracker.start(Stage.MEASURE, "begin")
    tracker.advance(0.8)
    tracker.advance(0.2)
    tracker.start(Stage.LOWER, "again")

    assert len({event.progress for event in events[1:]}) == 1
    assert events[-1].stage == Stage.LOWER


def test_a_log_line_keeps_the_stage_and_the_position(tracker, events):
    tracker.start(Stage.FUSE, "begin")
    tracker.advance(0.5)
    tracker.log("Folded 3 nodes")

    assert events[-2].message is None
    assert events[-1] == events[-2].model_copy(update={"message": "Folded 3 nodes"})
