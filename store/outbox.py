"""Webhooks that wait to be sent. Each is sent at least once, by whichever worker takes it."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.store import counters
from fusewright.store.database import clock
from fusewright.store.tables import Job, Webhook, WebhookStatus

# After each failure in turn; about 18 hours in all.
RETRY_PAUSES_S = (2, 10, 60, 300, 1800, 7200, 18_000, 36_000)
# If its sender dies, another takes it after this long.
_SENDING_S = 60
_ENDED = Job.finished_at.is_not(None)
_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Attempt:
    job_id: str
    url: str
    number: int


def check_allowed(url: str, allowed_hosts: Collection[str]) -> None:
    """Raises InvalidOptionsError. `url` is as the options normalized it."""
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise InvalidOptionsError(
            "The webhook's URL holds a password. Leave it out, and verify the signature instead."
        )
    name = parts.hostname or ""
    if not all(0 < len(label) < 64 for label in name.removesuffix(".").split(".")):
        raise InvalidOptionsError(f"The webhook's host '{name:.200}' is misspelt. Correct it.")
    host, port = f"[{name}]" if ":" in name else name, parts.port or _PORTS[parts.scheme]
    domains = [f"*{host[at:]}" for at, character in enumerate(host) if character == "."]
    spellings = {each + suffix for each in (host, *domains) for suffix in ("", f":{port}")}
    if spellings.isdisjoint(allowed_hosts):
        raise InvalidOptionsError(
            f"The server sends no webhooks to {host:.200}, port {port}. "
            "Its operator can allow that in FUSEWRIGHT_WEBHOOK_HOSTS."
        )


def count_waiting(session: Session) -> int:
    pending = select(func.count()).select_from(Webhook).join(Job)
    return session.scalars(pending.where(Webhook.status == WebhookStatus.PENDING, _ENDED)).one()


def take(session: Session) -> Attempt | None:
    """The webhook that has waited longest, of those that are due."""
    due = (Webhook.status == WebhookStatus.PENDING) & (Webhook.due_at <= clock(session))
    first = select(Webhook.job_id).join(Job).where(due, _ENDED).order_by(Webhook.due_at).limit(1)
    while job_id := session.scalar(first):
        taking = update(Webhook).where(Webhook.job_id == job_id, due)
        taking = taking.values(attempts=Webhook.attempts + 1, due_at=clock(session, _SENDING_S))
        if taken := session.execute(taking.returning(Webhook.url, Webhook.attempts)).first():
            return Attempt(job_id, *taken)
    return None


def settle(session: Session, attempt: Attempt, error: str | None, may_retry: bool = True) -> None:
    """Record how an attempt went, unless a later one has begun."""
    if error is None:
        status, pause_s = WebhookStatus.DELIVERED, 0
    elif may_retry and attempt.number <= len(RETRY_PAUSES_S):
        status, pause_s = WebhookStatus.PENDING, RETRY_PAUSES_S[attempt.number - 1]
    else:
        status, pause_s = WebhookStatus.ABANDONED, 0
    session.execute(
        update(Webhook)
        .where(Webhook.job_id == attempt.job_id, Webhook.attempts == attempt.number)
        .values(status=status, last_error=error, due_at=clock(session, pause_s))
    )
    counters.add(session, counters.Counted.WEBHOOK_ATTEMPTS, status)
