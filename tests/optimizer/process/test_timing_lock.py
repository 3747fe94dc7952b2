import threading
import time

import pytest

from fusewright.optimizer.process import timing_lock
from fusewright.optimizer.process.clock import Clock
from fusewright.optimizer.process.timing_lock import TimingLock


@pytest.fixture
def jobs(tmp_path):
    """Two jobs of one host. A lock belongs to an open file, so one process can play both."""
    hosts = TimingLock(), TimingLock()
    for host in hosts:
        host.share(tmp_path / "timing.lock")
    return hosts


def time_briefly(host):
    with host.timing():
        pass


@pytest.mark.parametrize("step", [TimingLock.wait, time_briefly])
def test_a_job_waits_while_another_is_timing(jobs, step):
    timer, other = jobs
    waiter = threading.Thread(target=step, args=[other])
    with timer.timing():
        waiter.start()
        waiter.join(0.2)
        assert waiter.is_alive()
    waiter.join(60)
    assert not waiter.is_alive()
    assert other.waited_s > 0


def test_a_job_does_not_wait_for_itself(jobs, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    with jobs[0].timing(), jobs[0].timing():
        jobs[0].wait()


def test_a_frozen_job_holds_the_others_up_only_once(jobs, monkeypatch):
    monkeypatch.setattr(timing_lock, "_PATIENCE_S", 0.05)
    frozen, other = jobs
    with frozen.timing():
        other.wait()
        monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited again"))
        other.wait()


def test_waiting_costs_nothing_of_the_time_budget(monkeypatch):
    clock = Clock(100)
    later = time.monotonic() + 70
    monkeypatch.setattr(time, "monotonic", lambda: later)
    monkeypatch.setattr(timing_lock.TIMING_LOCK, "waited_s", timing_lock.TIMING_LOCK.waited_s + 60)
    assert clock.elapsed_s == pytest.approx(10, abs=1)
