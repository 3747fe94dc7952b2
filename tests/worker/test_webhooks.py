import base64
import hmac
import json

import pytest
from sqlalchemy import update

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.store import jobs, outbox
from fusewright.store.tables import Webhook, now
from fusewright.worker.webhooks import send_due
from tests.backends import finish_job, queue_job, start_job, transact, with_settings
from tests.receiver import SECRET, receiving


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with receiving() as receiver:
        yield receiver


@pytest.fixture
def sender(backends, receiver):
    return with_settings(backends, webhook_hosts=(receiver.host,), webhook_secret=(SECRET,))


def cancelled_job(sender, receiver):
    job_id = queue_job(sender, {"webhook": receiver.url})
    transact(sender, jobs.cancel, job_id)
    return job_id


def send_without_a_pause(sender, job_id):
    transact(sender, lambda session: session.execute(update(Webhook).values(due_at=now())))
    send_due(sender)
    return transact(sender, jobs.get, job_id).webhook


def test_it_is_sent_once_when_the_job_ends_signed_with_each_secret(sender, receiver, tmp_path):
    secrets = (SECRET, "whsec_" + base64.b64encode(bytes(32)).decode())
    sender = with_settings(sender, webhook_secret=secrets)
    job_id = queue_job(sender, {"webhook": receiver.url, "name": "ネット"})
    lease = start_job(sender, job_id)
    assert send_without_a_pause(sender, job_id).attempts == 0
    finish_job(sender, lease, tmp_path)
    for _ in range(2):
        assert send_without_a_pause(sender, job_id).status == "delivered"

    [(path, headers, body)] = receiver.requests
    event = json.loads(body)
    assert (path, event["type"], event["data"]["name"]) == ("/hook", "job.succeeded", "ネット")
    assert event["data"]["gate"]["verdict"] == "passed" and event["data"]["artifacts"]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digests = (hmac.digest(base64.b64decode(each[6:]), signed, "sha256") for each in secrets)
    expected = [f"v1,{base64.b64encode(digest).decode()}" for digest in digests]
    assert headers["webhook-signature"].split() == expected


def test_a_failure_is_retried_later_under_the_same_id_and_given_up_in_the_end(sender, receiver):
    receiver.answers = [500] * 20
    job_id = cancelled_job(sender, receiver)
    for _ in range(12):
        webhook = send_without_a_pause(sender, job_id)
        assert webhook.status == "abandoned" or webhook.due_at > now()
    assert (webhook.status, webhook.last_error) == ("abandoned", "The receiver answered 500.")
    assert len(receiver.requests) == len(outbox.RETRY_PAUSES_S) + 1
    assert len({headers["webhook-id"] for _, headers, _ in receiver.requests}) == 1


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(sender, receiver, status):
    receiver.answers = [status]
    webhook = send_without_a_pause(sender, cancelled_job(sender, receiver))
    assert "Redirects are not followed" in webhook.last_error
    assert [path for path, *_ in receiver.requests] == ["/hook"]


def test_a_receiver_that_is_gone_for_good_is_not_asked_again(sender, receiver):
    receiver.answers = [410]
    assert send_without_a_pause(sender, cancelled_job(sender, receiver)).status == "abandoned"


def test_one_whose_sender_died_is_taken_again_later(sender, receiver):
    job_id = cancelled_job(sender, receiver)
    assert transact(sender, outbox.take)
    assert transact(sender, outbox.take) is None
    assert send_without_a_pause(sender, job_id).status == "delivered"


def test_a_host_that_is_no_longer_allowed_gets_nothing(sender, receiver):
    job_id = cancelled_job(sender, receiver)
    webhook = send_without_a_pause(with_settings(sender, webhook_hosts=()), job_id)
    assert (webhook.status, receiver.requests) == ("abandoned", [])


ALLOWED = ("hooks.example.test", "*.ci.example.test", "relay.example.test:8443", "[::1]:9000")


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://hooks.example.test/a", True),
        ("http://HOOKS.example.test:81/a", True),
        ("https://a.b.ci.example.test/", True),
        ("https://relay.example.test:8443/", True),
        ("http://[::1]:9000/", True),
        ("https://relay.example.test/", False),
        ("https://ci.example.test/", False),
        ("https://a..ci.example.test/", False),
        ("https://notci.example.test/", False),
        ("https://hooks.example.test.other.test/", False),
        ("https://other.test/hooks.example.test", False),
        ("https://hooks.example.test@other.test/", False),
        ("https://user:password@hooks.example.test/", False),
    ],
)
def test_only_the_operators_hosts_are_accepted(backends, url, is_allowed):
    """Nothing is sent here: the job stays queued."""
    backends = with_settings(backends, webhook_hosts=ALLOWED)
    if is_allowed:
        assert transact(backends, jobs.get, queue_job(backends, {"webhook": url})).webhook
    else:
        with pytest.raises(
            InvalidOptionsError, match=r"FUSEWRIGHT_WEBHOOK_HOSTS|password|misspelt"
        ):
            queue_job(backends, {"webhook": url})
