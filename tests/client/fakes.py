"""A scripted server, for the faults that a real one cannot be made to show on cue."""

import hashlib
import json

import httpx

from fusewright.client import Client

KEY = "fw_secret"
TIME = "2026-01-15T09:30:00Z"


class Server:
    """Gives its answers in order; the last one repeats. An answer may be an error or a function."""

    def __init__(self, *answers):
        self.answers, self.requests = list(answers), []

    def __call__(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, dict):
            return httpx.Response(200, json=answer)
        return answer(request) if callable(answer) else answer

    def client(self, **settings):
        transport = httpx.MockTransport(self)
        return Client("https://fw.invalid/base", KEY, transport=transport, **settings)

    def headers(self, name):
        return [request.headers.get(name) for request in self.requests]


def job(status="succeeded", files=None, **fields):
    artifacts = [
        {"name": name, "size": len(content), "sha256": sha256(content), "url": "//other.invalid/"}
        for name, content in (files or {}).items()
    ]
    return {"id": "j1", "status": status, "created_at": TIME, "artifacts": artifacts, **fields}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def problem(status, detail="No.", code=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(status, json={"detail": detail, "code": code}, headers=headers)


def body(content, status=200):
    return httpx.Response(status, content=content)


def cut_off(content, status=200):
    def chunks():
        yield content
        raise httpx.ReadError("Connection reset")

    return lambda _: httpx.Response(status, content=chunks())


def event(number, status="running", **fields):
    data = json.dumps({"time": TIME, "status": status, **fields}, ensure_ascii=False)
    return f"data: {data}\nid: {number}\n\n".encode()
