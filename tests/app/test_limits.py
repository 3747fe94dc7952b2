from concurrent.futures import ThreadPoolExecutor

import pytest

from fusewright.app.problems import TooManyRequestsError
from fusewright.app.rate_limit import RateLimit
from tests.app.problems import assert_problem
from tests.backends import make_key, start_job, with_settings

MODEL = {"model": ("net.onnx", b"a model")}


def test_a_key_queues_only_so_many_jobs_even_at_once(api, backends):
    api.app.state.backends = with_settings(backends, max_queued_jobs=3)
    (_, busy), (_, other) = make_key(backends), make_key(backends)

    def send(number, headers=busy):
        headers = headers | {"Idempotency-Key": str(number)}
        return api.post("/v1/jobs", files={"model": b"m%d" % number}, headers=headers)

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(send, range(8)))
    statuses = [response.status_code for response in responses]
    assert sorted(statuses) == [202] * 3 + [429] * 5
    refused, accepted = statuses.index(429), statuses.index(202)
    assert_problem(responses[refused], 429, "as many jobs queued as it may (3)", "limit_exceeded")
    assert int(responses[refused].headers["retry-after"]) > 0

    assert send(accepted).json()["id"] == responses[accepted].json()["id"]
    assert send(0, other).status_code == 202
    start_job(backends, responses[accepted].json()["id"])
    assert send(refused).status_code == 202


def test_a_key_makes_only_so_many_requests_a_minute(api, backends):
    api.app.state.rate_limit = RateLimit(with_settings(backends, requests_per_minute=2).settings)
    (_, busy), (_, other) = make_key(backends), make_key(backends)
    *allowed, refused = (api.get("/v1/jobs", headers=busy) for _ in range(3))
    assert all(response.is_success for response in allowed)
    assert_problem(refused, 429, "over its 2 requests a minute", "limit_exceeded")
    assert 1 <= int(refused.headers["retry-after"]) <= 61
    assert api.get("/v1/jobs", headers=other).is_success


@pytest.mark.production
def test_processes_count_together_and_alone_while_redis_is_down(backends, stack):
    settings = with_settings(backends, requests_per_minute=1).settings
    one, other = RateLimit(settings), RateLimit(settings)
    one.count("shared")
    with pytest.raises(TooManyRequestsError):
        other.count("shared")
    with stack.redis.down():
        one.count("alone")
        with pytest.raises(TooManyRequestsError):
            one.count("alone")
