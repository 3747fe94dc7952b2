import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import update

from fusewright.store.tables import Job, now
from fusewright.worker.scratch import scratch_for
from fusewright.worker.sweeper import sweep
from tests.backends import announce, queue_job, start_job, take_wake_ups, transact


@pytest.fixture(autouse=True)
def a_worker_is_online(backends):
    announce(backends, id="idle")


def test_a_dead_workers_job_is_woken_and_its_folder_removed(backends):
    parent = backends.settings.scratch_dir
    dead = start_job(backends, queue_job(backends), seconds=-1)
    alive = start_job(backends, queue_job(backends))
    (parent / "not-ours").mkdir()
    with scratch_for(parent, dead), scratch_for(parent, alive) as kept:
        sweep(backends)
        assert set(parent.iterdir()) == {kept.root, parent / "not-ours"}
    assert take_wake_ups(backends) == [dead.job_id]


def test_a_lost_wake_up_is_sent_again_once(backends):
    lost, _recent = queue_job(backends), queue_job(backends)
    long_ago = update(Job).where(Job.id == lost).values(woken_at=now() - timedelta(minutes=1))
    transact(backends, lambda session: session.execute(long_ago))
    sweep(backends)
    sweep(backends)
    assert take_wake_ups(backends) == [lost]


@pytest.mark.embedded
def test_the_embedded_broker_keeps_only_undelivered_messages(backends):
    backends.queue.wake("delivered")
    take_wake_ups(backends)
    backends.queue.wake("waiting")
    sweep(backends)
    with closing(sqlite3.connect(backends.settings.data_dir / "broker.db")) as broker:
        assert broker.execute("SELECT count(*) FROM kombu_message").fetchone() == (1,)
    assert take_wake_ups(backends) == ["waiting"]
