"""Each key's requests a minute. With Redis as the broker, all API processes count together."""

import math
import time

import structlog
from limits import RateLimitItemPerMinute
from limits.errors import StorageError
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter

from fusewright.app.problems import TooManyRequestsError
from fusewright.store.redis_tls import verifying
from fusewright.store.settings import Settings

_REDIS_TIMEOUT_S = 0.5
# After Redis has failed, this process counts alone for so long.
_ALONE_S = 10

log = structlog.get_logger()


class RateLimit:
    def __init__(self, settings: Settings) -> None:
        self._limit = RateLimitItemPerMinute(settings.requests_per_minute)
        self._own = FixedWindowRateLimiter(MemoryStorage())
        self._shared = _in_redis(verifying(settings.broker_url or ""))
        self._alone_until = 0.0

    def count(self, key_id: str) -> None:
        """Raises TooManyRequestsError."""
        if self._shared and time.monotonic() >= self._alone_until:
            try:
                return self._count_in(self._shared, key_id)
            except StorageError as error:
                log.warning("Counting requests without Redis", error=str(error.storage_error))
                self._alone_until = time.monotonic() + _ALONE_S
        return self._count_in(self._own, key_id)

    def _count_in(self, limiter: FixedWindowRateLimiter, key_id: str) -> None:
        if not limiter.hit(self._limit, key_id):
            reset_time = limiter.get_window_stats(self._limit, key_id).reset_time
            wait_s = max(math.ceil(reset_time - time.time()), 1)
            raise TooManyRequestsError(
                f"This key is over its {self._limit.amount} requests a minute. Try again in "
                f"{wait_s} s, and follow a job with ?wait= rather than by polling.",
                headers={"Retry-After": str(wait_s)},
            )


def _in_redis(url: str) -> FixedWindowRateLimiter | None:
    if not url.startswith(("redis://", "rediss://")):
        return None
    storage = RedisStorage(
        url,
        key_prefix="fusewright-rate",
        wrap_exceptions=True,
        socket_timeout=_REDIS_TIMEOUT_S,
        socket_connect_timeout=_REDIS_TIMEOUT_S,
    )
    return FixedWindowRateLimiter(storage)
