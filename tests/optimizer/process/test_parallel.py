from contextvars import ContextVar
from itertools import count, islice

import pytest

from fusewright.optimizer.process.parallel import map_ahead, parallel_map, worker_count


def test_results_come_in_order_and_few_items_are_taken_early():
    items = count()
    assert [*islice(map_ahead(pow, items, [2] * 100), 5)] == [0, 1, 4, 9, 16]
    assert next(items) <= 5 + worker_count()


def test_an_error_is_raised_at_its_own_item():
    results = map_ahead(divmod, [4, 4, 4], [2, 0, 1])
    assert next(results) == (2, 0)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_workers_know_the_callers_context():
    budget = ContextVar("budget", default=0)
    budget.set(7)
    for each in (parallel_map, map_ahead):
        assert list(each(lambda _: budget.get(), range(2))) == [7, 7]
