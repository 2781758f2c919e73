"""An ordered, bounded, multithreaded map."""

import collections
import concurrent.futures
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    buffer_size: int,
    worker_count: int = 1,
) -> Iterator[Result]:
    """Yields `function(item)` in order, at most `buffer_size` items ahead of the consumer."""
    with concurrent.futures.ThreadPoolExecutor(worker_count) as pool:
        pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > buffer_size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
