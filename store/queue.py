"""Wake-ups for the workers. The job's row is the truth, so a message may be lost or doubled."""

from collections.abc import Iterable
from contextlib import suppress

import structlog
from celery import Celery
from kombu.exceptions import OperationalError
from kombu.transport.sqlalchemy import Transport
from redis import AuthenticationError
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from fusewright.store.database import SQLITE_OPTIONS
from fusewright.store.errors import SetupError
from fusewright.store.logs import cause_of
from fusewright.store.redis_tls import is_untrusted, verifying
from fusewright.store.tables import ANY_CPU, TARGETS

RUN_JOB = "fusewright.run_job"
_QUEUE = "fusewright"
_NETWORK_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 1, "max_retries": 0}

# Not a transport option: kombu hands those to `create_engine`, which refuses this one.
Transport.polling_interval = 0.2

log = structlog.get_logger()


def queue_of(target: str) -> str:
    return _QUEUE if target == ANY_CPU else f"{_QUEUE}.{target}"


class Queue:
    def __init__(self, url: str) -> None:
        self._is_embedded = url.startswith("sqla+sqlite")
        self.celery = Celery("fusewright", set_as_current=False)
        self.celery.conf.update(
            broker_url=verifying(url),
            broker_transport_options=SQLITE_OPTIONS if self._is_embedded else _NETWORK_OPTIONS,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            task_default_queue=_QUEUE,
            task_ignore_result=True,
            task_publish_retry=False,
            # A busy worker must hold no second message. On SQLite that takes a late
            # acknowledgement, with which Redis would deliver a long task twice.
            task_acks_late=self._is_embedded,
            worker_disable_prefetch=url.startswith("redis"),
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
        )

    def prepare(self) -> None:
        """Refuse a wrong URL, password or certificate, but start without a server that is down."""
        self.celery.connection_for_write().get_transport_cls()
        # Kombu cannot create the embedded broker's tables from two processes at once.
        if self._is_embedded:
            self._execute("PRAGMA journal_mode=WAL")
        try:
            self.check()
        except OperationalError as error:
            if is_untrusted(error):
                raise SetupError(
                    f"The broker's certificate is not trusted: {cause_of(error).rstrip('.')}. In "
                    "FUSEWRIGHT_BROKER_URL, use the host name that it was issued for, and name a "
                    "private CA with ?ssl_ca_certs=FILE. ?ssl_cert_reqs=none turns the check off."
                ) from error
            if self._is_embedded or isinstance(error.__cause__, AuthenticationError):
                raise
            log.warning("The broker is unavailable", error=cause_of(error))

    def declare(self, targets: Iterable[str]) -> None:
        """A worker's own queues. Kombu fails one of two processes that create one at once."""
        for target in targets if self._is_embedded else ():
            with suppress(IntegrityError), self.celery.connection_for_write() as connection:
                connection.default_channel.queue_declare(queue_of(target))

    def is_up(self) -> bool:
        try:
            self.check()
        except Exception:
            return False
        return True

    def wake(self, job_id: str, target: str = ANY_CPU) -> bool:
        """Call after the commit. A failure is only a delay: the sweeper sends it again."""
        try:
            self.celery.send_task(RUN_JOB, args=[job_id], queue=queue_of(target))
        except Exception as error:
            log.warning("The broker did not take a wake-up", job=job_id, error=str(error))
            return False
        return True

    def prune(self) -> None:
        """The embedded broker keeps delivered messages for ever."""
        if self._is_embedded:
            self._execute("DELETE FROM kombu_message WHERE visible = 0")

    def check(self) -> None:
        with self.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for target in TARGETS:
                connection.default_channel.queue_declare(queue_of(target))

    def _execute(self, statement: str) -> None:
        with (
            self.celery.connection_for_write() as connection,
            connection.default_channel.session as session,
        ):
            session.execute(text(statement))
            session.commit()
