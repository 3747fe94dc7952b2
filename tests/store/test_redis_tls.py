import pytest

from fusewright.app.rate_limit import RateLimit
from fusewright.store.backends import open_backends
from fusewright.store.errors import SetupError
from fusewright.store.queue import Queue
from testbed.servers import MissingServerError, TlsRedis
from tests.backends import embedded_settings
from tests.conftest import lacking

REFUSED = [
    ("rediss://127.0.0.1:{port}/0", "self.signed"),
    ("REDISS://127.0.0.1:{port}/0", "self.signed"),
    ("rediss://127.0.0.1:{port}/0?ssl_check_hostname=false", "self.signed"),
    ("rediss://127.0.0.1:{port}/0?ssl_cert_reqs=Required", "self.signed"),
    ("rediss://localhost:{port}/0?ssl_ca_certs={ca}", "Hostname mismatch"),
]
ACCEPTED = [
    "rediss://127.0.0.1:{port}/1?ssl_ca_certs={ca}",
    "rediss://127.0.0.1:{port}/2?ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED",
    "rediss://localhost:{port}/3?ssl_ca_certs={ca}&ssl_check_hostname=no",
    "rediss://localhost:{port}/4?ssl_cert_reqs=none",
    "redis://localhost:{port}/5?ssl_cert_reqs=CERT_NONE",
]


@pytest.fixture(scope="module")
def redis():
    try:
        with TlsRedis() as server:
            yield server
    except MissingServerError as error:
        lacking(str(error))


@pytest.fixture
def settings_for(redis, tmp_path):
    return lambda url: embedded_settings(
        tmp_path, broker_url=url.format(port=redis.port, ca=redis.certificate)
    )


def counts_in_redis(settings):
    limit = RateLimit(settings)
    limit.count("a key")
    return limit._own.get_window_stats(limit._limit, "a key").remaining == limit._limit.amount


@pytest.mark.parametrize(("url", "cause"), REFUSED)
def test_nothing_is_sent_to_a_server_that_is_not_trusted(url, cause, settings_for):
    settings = settings_for(url)
    with pytest.raises(SetupError, match=f"not trusted.*{cause}.*ssl_ca_certs"):
        open_backends(settings)
    # As for a process that started while the server was down.
    queue = Queue(settings.broker_url)
    assert not queue.wake("a job")
    with pytest.raises(Exception, match=cause):
        queue.celery.connection_for_read().ensure_connection(max_retries=0)
    assert not counts_in_redis(settings)


@pytest.mark.parametrize("url", ACCEPTED)
def test_a_ca_can_be_named_or_a_check_turned_off(url, settings_for):
    backends = open_backends(settings_for(url))
    assert backends.queue.wake("a job")
    assert counts_in_redis(backends.settings)
    backends.close()


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("ssl_cert_reqs=requierd", "ssl_cert_reqs must be required or none"),
        ("ssl_ca_certs=/absent.pem", "/absent.pem, which is no file"),
    ],
)
def test_a_mistake_in_the_url_is_not_taken_for_opting_out(query, cause, settings_for):
    with pytest.raises(SetupError, match=cause):
        open_backends(settings_for("rediss://127.0.0.1:{port}/0?" + query))
