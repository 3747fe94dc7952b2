"""Against a mock that answers as AWS documents: 403 for a missing key without s3:ListBucket."""

import io
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fusewright.store import blob_gc
from fusewright.store.backends import open_backends
from fusewright.store.errors import SetupError
from tests.backends import embedded_settings

ACTIONS = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject"}


class Bucket(BaseHTTPRequestHandler):
    def answer(self):
        objects, denied = self.server.objects, self.server.denied
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = 200, b""
        if ACTIONS[self.command] in denied:
            status = 403
        elif self.command == "PUT":
            objects[self.path] = sent
        elif self.path in objects:
            body = objects[self.path]
        else:
            status = 403 if "ListBucket" in denied else 404
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"tag"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_GET = do_HEAD = do_PUT = answer  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.denied = {}, set()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        variables = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "testbed",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(bucket, tmp_path):
    return lambda: open_backends(embedded_settings(tmp_path, blob_url="s3://bucket/prefix"))


def test_the_documented_permissions_are_enough(start):
    backends = start()
    digest = blob_gc.keep(backends, io.BytesIO(b"a model"))
    assert b"".join(backends.blobs.read(digest.sha256)) == b"a model"
    backends.blobs.check()


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("ListBucket", "only missing.* s3:ListBucket"),
        ("GetObject", "refuses.* s3:GetObject"),
        ("PutObject", "refuses.* s3:PutObject"),
    ],
)
def test_it_does_not_start_where_it_could_store_nothing(action, cause, bucket, start):
    bucket.denied.add(action)
    with pytest.raises(SetupError, match=cause):
        start()


def test_a_permission_that_is_withdrawn_later_fails_the_check_for_readiness(bucket, start):
    backends = start()
    bucket.denied.add("ListBucket")
    with pytest.raises(SetupError, match="s3:ListBucket"):
        backends.blobs.check()
