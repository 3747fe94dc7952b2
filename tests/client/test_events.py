import pytest

from fusewright import client as fw
from tests.client.fakes import Server, body, cut_off, event, job, problem


def test_a_broken_stream_resumes_behind_its_last_whole_event():
    server = Server(
        cut_off(event(4, message="a\u2028b") + b": ping\n\n" + event(5)[:-1]),
        problem(502),
        job("running"),
        body(
            b"event: news\ndata: ?\n\n" + event(5) + event(9, "succeeded").replace(b"\n", b"\r\n")
        ),
    )

    found = list(server.client().events("j1"))

    assert [(each.id, each.message) for each in found] == [(4, "a\u2028b"), (5, None), (9, None)]
    assert server.headers("last-event-id") == ["0", None, None, "4"]


def test_it_ends_with_the_job_where_no_stream_gets_through(pauses):
    def answer(request):
        if request.url.path.endswith("events"):
            return problem(504)
        return body(fw.Job(**job("running" if sum(pauses) < 20 else "failed")).model_dump_json())

    assert Server(answer).client(patience_s=5).wait("j1").status == "failed"


def test_a_deleted_job_ends_the_wait():
    with pytest.raises(fw.NotFoundError):
        Server(body(event(1)), problem(404)).client().wait("j1")


def test_a_timeout_also_cuts_an_outage_short(pauses):
    with pytest.raises(fw.WaitTimeoutError, match="within 20 s"):
        Server(problem(503)).client().wait("j1", timeout_s=20)

    assert sum(pauses) == pytest.approx(20, abs=0.01)
