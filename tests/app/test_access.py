import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from fusewright.app.access import COOKIE, CSRF_HEADER, _csrf_token_of
from fusewright.store import jobs, keys
from fusewright.store.tables import Key, Login, now
from testbed.waiting import eventually
from tests.app.problems import assert_problem
from tests.backends import make_key, queue_job, transact, with_settings

MODEL = {"model": ("net.onnx", b"a model")}


def keyed_routes(api):
    paths = api.app.openapi()["paths"]
    found = [(method.upper(), path) for path in paths for method in paths[path]]
    return [(method, re.sub(r"{\w+}", "x", path)) for method, path in found if path[:3] == "/v1"]


def status_without_a_body(api, method, path, headers):
    """Fails if the application asks for the body before it has answered."""
    sent = []

    async def receive():
        assert sent, f"{method} {path} read the body"
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    headers = {"host": "localhost", "content-type": "multipart/form-data; boundary=b", **headers}
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": raw}
    asyncio.run(api.app(scope, receive, send))
    return sent[0]["status"]


def test_every_route_checks_the_key_before_it_reads_the_body(api, backends):
    _, reader = make_key(backends, "read")
    assert len(keyed_routes(api)) > 20
    for method, path in keyed_routes(api):
        assert status_without_a_body(api, method, path, {}) == 401
        assert status_without_a_body(api, method, path, {"Authorization": "Bearer fw_x"}) == 401
        assert status_without_a_body(api, method, path, {"Connection": "close"}) == 401
        if method not in ("GET", "HEAD"):
            assert status_without_a_body(api, method, path, reader) == 403


def test_a_refusal_says_how_to_get_a_key_and_probes_need_none(api, backends):
    make_key(backends)
    response = api.get("/v1/jobs")
    assert_problem(response, 401, "fusewright keys create")
    assert response.headers["www-authenticate"] == "Bearer"
    for path in ("/healthz", "/readyz", "/metrics", "/docs", "/openapi.json"):
        assert api.get(path).is_success


def test_revoking_the_last_key_does_not_open_the_service(api, backends):
    key, headers = make_key(backends)
    assert api.get("/v1/jobs", headers=headers).is_success
    transact(backends, keys.revoke, key.id)
    assert_problem(api.get("/v1/jobs", headers=headers), 401, "revoked")
    assert api.get("/v1/jobs").status_code == 401


def test_beyond_loopback_an_empty_database_does_not_open_the_service(api):
    api.app.state.on_loopback = False
    assert api.get("/v1/jobs").status_code == 401


def test_with_keys_any_host_name_is_served(api, backends):
    _, headers = make_key(backends)
    assert api.get("/v1/jobs", headers={"Host": "fusewright.example.test", **headers}).is_success


def test_a_submitter_manages_its_own_jobs_and_an_admin_all(api, backends):
    mine, theirs, admin = (make_key(backends, role)[1] for role in ("submit", "submit", "admin"))
    first, second = (api.post("/v1/jobs", files=MODEL, headers=mine).json() for _ in range(2))
    assert first["submitted_by"] == "ci"
    path = f"/v1/jobs/{first['id']}"
    assert api.get(path, headers=theirs).is_success
    assert_problem(api.post(f"{path}/cancel", headers=theirs), 403, "not submitted with")
    assert_problem(api.delete(path, headers=theirs), 403, "not submitted with")
    assert api.post(f"{path}/cancel", headers=mine).is_success
    assert api.delete(path, headers=mine).is_success
    assert api.delete(f"/v1/jobs/{second['id']}", headers=admin).is_success
    assert_problem(api.get("/v1/keys", headers=mine), 403, "role 'admin', and yours has 'submit'")


def test_each_key_has_idempotency_keys_of_its_own(api, backends):
    senders = [make_key(backends)[1] | {"Idempotency-Key": "build-1"} for _ in range(2)]
    ids = [api.post("/v1/jobs", files=MODEL, headers=each).json()["id"] for each in senders * 2]
    assert ids[0] != ids[1]
    assert ids[:2] == ids[2:]


def test_an_admin_creates_lists_and_revokes_keys_and_no_secret_is_stored(api, backends):
    _, admin = make_key(backends, "admin")
    made = api.post("/v1/keys", json={"name": "viewer", "role": "read"}, headers=admin).json()
    viewer = {"Authorization": f"Bearer {made['key']}"}
    assert api.get("/v1/jobs", headers=viewer).is_success

    listed = api.get("/v1/keys", headers=admin)
    newest = listed.json()["items"][0]
    assert (newest["name"], newest["role"]) == ("viewer", "read")
    assert newest["last_used_at"]
    rows = transact(backends, lambda session: session.execute(select(Key.__table__)).all())
    assert made["key"][-64:] not in listed.text + repr(rows)

    assert api.post(f"/v1/keys/{made['id']}/revoke", headers=admin).json()["revoked_at"]
    assert api.get("/v1/jobs", headers=viewer).status_code == 401
    assert_problem(api.post("/v1/keys/none/revoke", headers=admin), 404, "No key")
    assert_problem(api.post("/v1/keys", json={"name": ""}, headers=admin), 422, "name")
    twice = '{"name": "a", "role": "read", "role": "admin"}'
    assert_problem(api.post("/v1/keys", content=twice, headers=admin), 422, "repeats a key")


def test_a_cookie_stands_for_its_key_but_changes_nothing_without_the_csrf_token(api, backends):
    token = transact(backends, keys.log_in, make_key(backends)[0])
    api.cookies[COOKIE] = token
    assert api.get("/v1/jobs").is_success
    for headers in ({}, {CSRF_HEADER: _csrf_token_of("another")}):
        assert_problem(api.post("/v1/jobs", files=MODEL, headers=headers), 403, CSRF_HEADER)
    headers = {CSRF_HEADER: _csrf_token_of(token)}
    assert api.post("/v1/jobs", files=MODEL, headers=headers).status_code == 202


@pytest.mark.parametrize(
    "end",
    [
        lambda session, key, token: keys.log_out(session, token),
        lambda session, key, token: keys.revoke(session, key.id),
        lambda session, *_: session.execute(update(Login).values(expires_at=now() - timedelta(1))),
    ],
)
def test_a_login_ends(api, backends, end):
    key, _ = make_key(backends)
    api.cookies[COOKIE] = token = transact(backends, keys.log_in, key)
    transact(backends, end, key, token)
    assert api.get("/v1/jobs").status_code == 401


@pytest.mark.parametrize("way", ["?wait=20", "/events"])
def test_revoking_a_key_ends_its_waits_and_streams_and_no_others(api, backends, way):
    (key, revoked), (_, kept) = make_key(backends), make_key(backends, "admin")
    path = f"/v1/jobs/{queue_job(backends)}"
    with ThreadPoolExecutor(2) as pool:
        cut, going_on = (pool.submit(api.get, path + way, headers=h) for h in (revoked, kept))
        try:
            eventually(lambda: len(api.app.state.watcher._waits) == 2)
            transact(backends, keys.revoke, key.id)
            assert '"queued"' in cut.result(10).text
        finally:
            api.post(f"{path}/cancel", headers=kept)
    assert '"cancelled"' in going_on.result().text


def test_a_key_that_may_only_read_finds_a_webhooks_url_nowhere(api, backends):
    options = {"name": "net", "webhook": "https://ci.example.test/s3cret?token=s3cret"}
    job_id = queue_job(with_settings(backends, webhook_hosts=("ci.example.test",)), options)
    (_, reader), (_, admin) = make_key(backends, "read"), make_key(backends, "admin")
    paths = [path.replace("/x", f"/{job_id}") for verb, path in keyed_routes(api) if verb == "GET"]
    transact(backends, jobs.cancel, job_id)
    for path in (*paths, "/", f"/jobs/{job_id}", f"/new?again={job_id}", "/history?name=net"):
        assert "s3cret" not in api.get(path, headers=reader).text, path
    shown = api.get(f"/v1/jobs/{job_id}", headers=reader).json()
    assert (shown["options"], shown["webhook"]["status"]) == ({"name": "net"}, "pending")
    assert api.get(f"/v1/jobs/{job_id}", headers=admin).json()["options"] == options


def test_a_submitter_gets_only_its_own_webhooks(api, backends):
    api.app.state.backends = backends = with_settings(backends, webhook_hosts=("ci.example.test",))
    (key, owner), (_, other) = make_key(backends), make_key(backends)
    job_id = queue_job(backends, {"webhook": "https://ci.example.test/s3cret"}, key_id=key.id)
    transact(backends, jobs.cancel, job_id)
    for path in (
        "/v1/jobs",
        f"/v1/jobs/{job_id}",
        f"/new?again={job_id}",
        f"/new?baseline={job_id}",
    ):
        assert "s3cret" in api.get(path, headers=owner).text, path
        assert "s3cret" not in api.get(path, headers=other).text, path
    own, theirs = (api.post(f"/v1/jobs/{job_id}/retry", headers=h).json() for h in (owner, other))
    assert own["options"]["webhook"].endswith("s3cret") and own["webhook"]
    assert (theirs["options"], theirs["webhook"]) == ({}, None)


def test_what_came_before_the_first_key_is_for_admins_to_manage(api, backends):
    job = api.post("/v1/jobs", files=MODEL).json()
    (_, submitter), (_, admin) = make_key(backends), make_key(backends, "admin")
    for path in (f"/v1/jobs/{job['id']}", f"/v1/models/{job['model_id']}"):
        assert api.delete(path, headers=submitter).status_code == 403
        assert api.delete(path, headers=admin).status_code == 204


def test_a_submitter_deletes_only_files_that_it_alone_has_sent(api, backends):
    mine, theirs = (make_key(backends)[1] for _ in range(2))

    def send(name, *senders):
        file = {"file": (name, b"a model")}
        [path] = {
            api.post("/v1/models", files=file, headers=h).headers["location"] for h in senders
        }
        return path

    own, shared = send("own.onnx", mine, mine), send("shared.onnx", mine, theirs)
    assert re.findall('data-url="([^"]+)', api.get("/models", headers=mine).text) == [own]
    for path, key in ((own, theirs), (shared, theirs), (shared, mine)):
        assert_problem(api.delete(path, headers=key), 403, "not sent with this key alone")
    assert api.delete(own, headers=mine).status_code == 204


def test_the_first_key_is_an_admins_and_revoking_the_last_one_warns(api):
    assert_problem(
        api.post("/v1/keys", json={"name": "ci", "role": "submit"}), 409, "'admin' first"
    )
    assert_problem(api.post("/v1/keys", json={"name": "  "}), 422, "must not be blank")
    first = api.post("/v1/keys", json={"name": " ops "}).json()
    api.headers["Authorization"] = f"Bearer {first['key']}"
    second = api.post("/v1/keys", json={"name": "ci"}).json()
    assert [(x["name"], x["role"]) for x in (first, second)] == [("ops", "admin"), ("ci", "submit")]
    assert api.get("/keys").text.count("It is the only admin key") == 1
    assert api.post(f"/v1/keys/{second['id']}/revoke").json()["warning"] is None
    assert "No admin key" in api.post(f"/v1/keys/{first['id']}/revoke").json()["warning"]
