"""Sends the outbox, signed as Standard Webhooks describes."""

import json
from contextlib import suppress
from http import HTTPStatus
from threading import Thread

import httpx
import structlog
from standardwebhooks import Webhook

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.store import jobs, outbox, views
from fusewright.store.backends import Backends
from fusewright.store.errors import StoreError
from fusewright.store.settings import Settings
from fusewright.store.tables import now

_TIMEOUT_S = 10
_AT_ONCE = 16

log = structlog.get_logger()


def send_due(backends: Backends) -> None:
    """Several at a time, so that a dead receiver does not hold up the others."""
    # A worker that was given no secret leaves them to one that was.
    while backends.settings.webhook_secret and (attempts := _take(backends)):
        senders = [Thread(target=_send, args=[backends, *each], daemon=True) for each in attempts]
        for sender in senders:
            sender.start()
        for sender in senders:
            sender.join(_TIMEOUT_S)


def _take(backends: Backends) -> list[tuple[outbox.Attempt, views.Job]]:
    taken = []
    for _ in range(_AT_ONCE):
        with backends.database.transaction() as session:
            if (attempt := outbox.take(session)) is None:
                break
            taken.append((attempt, views.Job.of(jobs.get(session, attempt.job_id))))
    return taken


def _send(backends: Backends, attempt: outbox.Attempt, job: views.Job) -> None:
    error, may_retry = _post(attempt.url, job, backends.settings)
    if error:
        log.warning("Webhook failed", job=job.id, attempt=attempt.number, error=error)
    else:
        log.info("Webhook delivered", job=job.id, attempt=attempt.number)
    # If this is not recorded, the webhook is sent again.
    with suppress(StoreError), backends.database.transaction() as session:
        outbox.settle(session, attempt, error, may_retry)


def _post(url: str, job: views.Job, settings: Settings) -> tuple[str | None, bool]:
    """What went wrong, if anything, and whether another attempt could help."""
    shown = job.model_dump(mode="json", exclude={"webhook"})
    body = json.dumps(
        {"type": f"job.{job.status}", "timestamp": shown["finished_at"], "data": shown}
    )
    try:
        # The operator may have changed the list since the job came in.
        outbox.check_allowed(url, settings.webhook_hosts)
        # Streamed, so that the answer's body is never read.
        with httpx.stream(
            "POST",
            url,
            content=body,
            headers=_headers(f"msg_{job.id}", body, settings),
            timeout=_TIMEOUT_S,
            follow_redirects=False,
        ) as response:
            status = response.status_code
    except InvalidOptionsError as error:
        return str(error), False
    except Exception as error:  # Not all of httpx's are its own.
        return f"The receiver did not answer ({type(error).__name__}).", True
    if response.is_success:
        return None, False
    advice = " Redirects are not followed; give the final URL." if response.is_redirect else ""
    return f"The receiver answered {status}.{advice}", status != HTTPStatus.GONE


def _headers(message_id: str, body: str, settings: Settings) -> dict[str, str]:
    time = now().replace(microsecond=0)
    signatures = (Webhook(each).sign(message_id, time, body) for each in settings.webhook_secret)
    return {
        "content-type": "application/json",
        "user-agent": "fusewright",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
