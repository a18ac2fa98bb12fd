"""How the CPU's cores are used.

ntsc's tensors are small, and torch's threads meet after every operation on them. That gains little, and it is up to
fifty times slower once another program wants one of the cores. So torch and BLAS get one thread, and whole blocks
of work run side by side. This also makes results independent of the number of threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from threading import Lock

import scipy.linalg  # noqa: F401  Loads scipy's BLAS, so that it is found along with numpy's.
import torch
from threadpoolctl import ThreadpoolController

from ntsc._torch_defaults import torch_defaults

MOST_WORKERS = 8


@dataclass
class ProcessState:
    """What overlapping calls share."""

    lock: Lock = field(default_factory=Lock)
    calls: int = 0
    blas_limit: ExitStack = field(default_factory=ExitStack)
    has_computed: bool = False
    forked: bool = False


_process = ProcessState()
_cores = ContextVar("cores", default=1)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give torch `count` threads for a while, in this thread alone."""
    _process.has_computed = True
    before = _set_own_threads(1 if _process.forked else count)
    try:
        yield
    finally:
        _set_own_threads(before)


@contextmanager
def threads_for_blocks() -> Iterator[None]:
    """Hand torch's threads over to `side_by_side`, and shield the call from the caller's settings of torch."""
    with _process.lock:
        token = _cores.set(max(_cores.get(), torch.get_num_threads()))
    try:
        with torch_threads(1), _one_blas_thread(), _own_settings():
            yield
    finally:
        _cores.reset(token)


def cores() -> int:
    """The threads that were handed over, for the few steps that are large enough to use them within torch."""
    return _cores.get()


def workers() -> int:
    return min(cores(), MOST_WORKERS)


def side_by_side[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, in threads, and with no more results waiting than there are threads."""
    count = min(workers(), len(items))
    if count < 2:
        yield from map(work, items)
        return
    with _pool(count) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(_own_settings()(work), item))
            if len(waiting) > count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=_set_own_threads, initargs=(1,))


def _set_own_threads(count: int) -> int:
    """Set the number of torch's threads for this thread, and return what it was."""
    with _process.lock:
        before = torch.get_num_threads()
        if count != before:
            # torch also makes it the number with which new threads start, so a new thread reads that and puts it back.
            with ThreadPoolExecutor(1) as other:
                for_new_threads = other.submit(torch.get_num_threads).result()
                torch.set_num_threads(count)
                other.submit(torch.set_num_threads, for_new_threads).result()
    return before


@contextmanager
def _own_settings() -> Iterator[None]:
    """What each thread must set for itself."""
    with _blas().limit(limits=1), torch_defaults():
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Most builds of BLAS have one setting for the process: the first call lowers it, and the last restores it."""
    with _process.lock:
        if not _process.calls:
            # threadpoolctl lets only the thread that set a limit lift it, and the last call may be in another.
            keeper = _process.blas_limit.enter_context(ThreadPoolExecutor(1))
            limit = keeper.submit(_blas().limit, limits=1).result()
            _process.blas_limit.callback(keeper.submit, limit.__exit__, None, None, None)
        _process.calls += 1
    try:
        yield
    finally:
        with _process.lock:
            _process.calls -= 1
            if not _process.calls:
                _process.blas_limit.close()


def _after_fork() -> None:
    """A child has none of its parent's OpenMP threads, and would wait for them for ever."""
    _process.lock = Lock()
    _process.forked = True
    if _process.has_computed:
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
