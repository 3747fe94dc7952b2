import re

import pytest

from fusewright.app.access import COOKIE, CSRF_HEADER
from fusewright.store import keys
from fusewright.store.tables import Role
from tests.backends import queue_job, transact
from tests.web.scenes import text_of

PAGES = ["/", "/new", "/new/comparison", "/jobs/x", "/compare", "/history"]
PAGES += ["/models", "/datasets", "/workers", "/keys"]


@pytest.fixture
def secret(backends):
    return transact(backends, keys.create, "ops", Role.ADMIN)[1]


def log_in(api, secret, headers=None, **fields):
    data = {"key": secret, **fields}
    return api.post("/login", data=data, headers=headers, follow_redirects=False)


def test_without_keys_there_is_no_login(api):
    assert api.get("/login?next=/workers").url.path == "/workers"
    assert "Log out" not in api.get("/").text


def test_every_page_sends_a_stranger_to_the_login_and_back(api, secret):
    for path in PAGES:
        landing = api.get(f"{path}?q=a%26b")
        assert (landing.url.path, landing.url.params["next"]) == ("/login", f"{path}?q=a%26b")
    assert log_in(api, f" {secret}\n", next="/?q=a%26b").headers["location"] == "/?q=a%26b"
    assert "No job matches" in text_of(api.get("/?q=a%26b"))


def test_the_scripts_routes_need_a_key_that_may_submit(api, backends):
    _, reader = transact(backends, keys.create, "wall", Role.READ)
    for path in ("/dashboard/review", "/dashboard/example", "/dashboard/pair?a=x&b=y"):
        assert api.post(path).status_code == 401
        assert api.post(path, headers={"Authorization": f"Bearer {reader}"}).status_code == 403


def test_the_cookie_is_not_the_key_and_no_script_can_read_it(api, secret):
    cookie = log_in(api, secret).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert "Secure" not in cookie and secret not in cookie


def test_the_cookie_is_secure_over_https_and_behind_a_proxy(api, secret):
    direct = api.post("https://localhost/login", data={"key": secret}, follow_redirects=False)
    proxied = log_in(api, secret, {"Origin": "https://localhost:8000"})
    assert all("Secure" in each.headers["set-cookie"] for each in (direct, proxied))


def test_a_page_carries_the_token_that_its_requests_need(api, backends, secret):
    log_in(api, secret)
    cancel = f"/v1/jobs/{queue_job(backends)}/cancel"
    token = re.search(r'data-csrf="(\w+)"', api.get("/").text)[1]
    assert api.post(cancel).status_code == 403
    assert api.post(cancel, headers={CSRF_HEADER: token}).json()["status"] == "cancelled"


def test_a_wrong_key_is_not_echoed_and_gets_no_cookie(api, secret):
    response = log_in(api, secret[:-1])
    assert "wrong or was revoked" in text_of(response, 403)
    assert secret[:-1] not in response.text and not api.cookies


@pytest.mark.parametrize(
    "target", ["https://example.test", "//example.test", "/\\example.test", "/\t/example.test", "x"]
)
def test_only_a_local_path_is_followed(api, secret, target):
    assert log_in(api, secret, next=target).headers["location"] == "/"
    logged_in = api.get("/login", params={"next": target}, follow_redirects=False)
    assert logged_in.headers["location"] == "/"


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
    ],
)
def test_another_site_can_log_nobody_in_or_out(api, secret, headers):
    assert "Another site" in text_of(log_in(api, secret, headers), 403)
    assert not api.cookies
    log_in(api, secret)
    assert api.post("/logout", headers=headers).status_code == 403
    assert api.get("/").url.path == "/"


def test_a_long_body_is_refused(api, secret):
    assert "too long to be a key" in text_of(log_in(api, secret, filler="x" * 20_000), 413)


def test_logging_out_ends_the_login_on_the_server(api, secret):
    log_in(api, secret)
    token = api.cookies[COOKIE]
    assert api.post("/logout").url.path == "/login"
    assert not api.cookies
    assert api.get("/v1/jobs", headers={"Cookie": f"{COOKIE}={token}"}).status_code == 401
