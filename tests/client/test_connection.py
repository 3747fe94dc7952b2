import pickle
import subprocess
import sys

import httpx
import pytest

from fusewright import client as fw
from fusewright.client import connection
from tests.client.fakes import KEY, Server, body, job, problem
from tests.optimizer.reports import make_report
from tests.receiver import receiving

REFUSED = httpx.ConnectError("Connection refused")


def test_it_outlasts_a_restart_and_a_proxys_errors():
    server = Server(REFUSED, body("<html>", 502), body("<html>", 504), job())

    assert server.client().job("j1").id == "j1"
    assert server.headers("authorization") == [f"Bearer {KEY}"] * 4
    assert server.requests[0].url.path == "/base/v1/jobs/j1"


def test_it_pauses_for_as_long_as_it_is_told(pauses, monkeypatch):
    monkeypatch.setattr(connection, "time", lambda: 0)
    date = "Thu, 01 Jan 1970 00:00:40 GMT"
    answers = [problem(429, retry_after="30"), problem(503, retry_after=date)]

    Server(*answers, problem(503, retry_after="soon"), job()).client().job("j1")

    assert pauses[:2] == [30, 40]
    assert 0 < pauses[2] < 5


@pytest.mark.parametrize(
    ("answers", "patience_s", "waited_s"),
    [([REFUSED], None, 10), ([problem(502), REFUSED], None, 300), ([REFUSED], 42, 42)],
)
def test_its_patience_ends(answers, patience_s, waited_s, pauses):
    with pytest.raises(fw.UnavailableError, match=r"Connection refused\. Gave up"):
        Server(*answers).client(patience_s=patience_s).job("j1")

    assert sum(pauses) == pytest.approx(waited_s, abs=0.01)


def test_a_pause_beyond_its_patience_is_not_begun(pauses):
    server = Server(problem(429, "Queue full.", "limit_exceeded", retry_after="900"))

    with pytest.raises(fw.UnavailableError, match=r"Queue full.*900 s") as caught:
        server.client().job("j1")

    assert (caught.value.status, caught.value.code, pauses) == (429, "limit_exceeded", [])


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (401, fw.AuthError),
        (403, fw.AuthError),
        (404, fw.NotFoundError),
        (409, fw.ConflictError),
        (422, fw.RefusedError),
        (500, fw.ServerError),
    ],
)
def test_a_problem_is_a_typed_error_at_once_and_without_the_key(status, kind):
    server = Server(problem(status, f"Not with {KEY}.", "a_new_code"))

    with pytest.raises(kind) as caught:
        server.client().job("j1")

    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.detail, error.code) == (status, "Not with ***.", "a_new_code")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "kind", "cause"),
    [
        (body("<html>Log in</html>"), fw.ProtocolError, "is a Fusewright server"),
        (problem(302, location="https://sso.invalid"), fw.ProtocolError, "sso.invalid"),
        (body("Too large", 413), fw.RefusedError, "answered 413"),
        (httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED]"), fw.UnavailableError, "SSL_CERT"),
    ],
)
def test_what_stands_between_it_and_the_server_is_named(answer, kind, cause):
    server = Server(answer)

    with pytest.raises(kind, match=cause):
        server.client().job("j1")

    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        (None, None, "FUSEWRIGHT_SERVER"),
        ("fw.invalid", None, "https://HOST"),
        ("ftp://fw.invalid", None, "https://HOST"),
        ("http://fw.invalid:port", None, "https://HOST"),
        ("https://me:hunter2@fw.invalid", None, "password"),
        ("https://fw.invalid", "hunter2\nhunter2", "API key"),
    ],
)
def test_a_bad_url_or_key_is_refused_without_quoting_it(url, key, cause):
    with pytest.raises(fw.InputError, match=cause) as caught:
        fw.Client(url, key)

    assert "hunter2" not in str(caught.value)


def test_a_proxy_in_the_environment_is_not_used_for_loopback(monkeypatch):
    with receiving() as server, receiving() as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.host}")
        monkeypatch.setenv("no_proxy", "")
        server.answers.append(409)
        with fw.Client(server.host) as client, pytest.raises(fw.ConflictError):
            client.cancel("j1")

    assert (len(server.requests), len(proxy.requests)) == (1, 0)


def test_unusable_certificates_and_filters_are_bad_input(monkeypatch, tmp_path):
    with pytest.raises(fw.InputError, match="UTF-8"):
        next(Server(job()).client().jobs(name="\udcff"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(fw.InputError, match="SSL_CERT_FILE"):
        fw.Client("https://fw.invalid")


def test_it_reads_what_a_newer_server_adds():
    summary = make_report().summary.model_dump(mode="json") | {"outcome": "pruned", "watts": 3}
    document = job("paused", stage="prune", priority=1, summary=summary)

    found = Server(document).client().job("j1")

    assert (found.summary.outcome, found.stage, found.is_final) == ("pruned", "prune", False)
    assert found.document == document


def test_a_list_follows_its_cursor():
    server = Server({"items": [job()], "next": "c"}, {"items": [job(id="j2")], "next": None})

    assert [found.id for found in server.client().jobs(tags=["a", "b"])] == ["j1", "j2"]
    assert server.requests[1].url.query == b"tag=a&tag=b&limit=100&cursor=c"


def test_it_loads_nothing_heavy():
    script = "import sys, fusewright_client; print(*sys.modules)"

    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    assert "httpx" in loaded
    assert not loaded & {"app", "fastapi", "numpy", "onnx", "sqlalchemy", "store", "worker"}
