from sqlalchemy.exc import OperationalError

from fusewright.store import events, leases
from fusewright.worker.heartbeat import Heartbeat
from testbed.waiting import eventually
from tests.backends import queue_job, start_job, transact


def test_a_database_that_is_briefly_away_loses_no_line_and_not_the_job(backends, monkeypatch):
    lease = start_job(backends, queue_job(backends))
    refused = []

    def refuse(*arguments):
        refused.append(arguments)
        raise OperationalError("UPDATE", None, Exception("connection refused"))

    with Heartbeat(backends.database, lease, 30) as heartbeat:
        with monkeypatch.context() as patch:
            patch.setattr(leases, "renew", refuse)
            heartbeat.log("one")
            heartbeat.log("two")
            eventually(lambda: refused)
        heartbeat.log("three")
    heartbeat.beat()
    history = transact(backends, events.since, lease.job_id)
    assert [event.message for event in history[2:]] == ["one", "two", "three"]
    assert not heartbeat.lost.is_set()
