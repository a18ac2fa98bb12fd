"""How the CPU's cores are used.

ntsc's tensors are small, and torch's threads meet after every operation on them. That gains little, and it is up to
fifty times slower once another program wants one of the cores. So torch gets one thread, and whole blocks of work
run side by side. This also makes results independent of the number of threads.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
Runner: TypeAlias = Callable[[Sequence[Callable[[], None]]], None]

MOST_WORKERS = 8

_cores = ContextVar("cores", default=1)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give torch `count` threads for a while."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def threads_for_blocks() -> Iterator[None]:
    """Hand torch's threads over to `side_by_side`."""
    token = _cores.set(max(_cores.get(), torch.get_num_threads()))
    try:
        with torch_threads(1):
            yield
    finally:
        _cores.reset(token)


def cores() -> int:
    """The threads that were handed over, for the few steps that are large enough to use them within torch."""
    return _cores.get()


def workers() -> int:
    return min(cores(), MOST_WORKERS)


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, in threads, and with no more results waiting than there are threads."""
    count = min(workers(), len(items))
    if count < 2:
        yield from map(work, items)
        return
    with _pool(count) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def in_turn(calls: Sequence[Callable[[], None]]) -> None:
    for call in calls:
        call()


@contextmanager
def second_thread() -> Iterator[Runner]:
    """Like `in_turn`, with all but the first call in a thread that is kept, for calls too short to start one for."""

    def run(calls: Sequence[Callable[[], None]]) -> None:
        others = [pool.submit(call) for call in calls[1:]]
        calls[0]()
        for other in others:
            other.result()

    with _pool(1) as pool:
        yield run if workers() > 1 else in_turn


def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
