"""The threads that share large calls. They start when first needed, sleep when idle, and keep the caller's affinity."""

import ctypes
import operator
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from tvm_detops.runtime import places
from tvm_detops.runtime.quota import usable_cpus
from tvm_detops.spec.limits import MAX_PARTS

MOST_BY_DEFAULT = 8
# How long a caller polls for parts that are still running. They end at about the same time, and waking it is slow.
PATIENCE_SECONDS = 0.001

_yield_cpu = ctypes.CDLL(None).sched_yield  # through ctypes it lets go of the GIL, which a worker needs to finish

_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Sets how many threads, the caller's included, may share one call. None restores the default.

    That is DETOPS_THREADS, or else the number of CPUs that this process's affinity and cgroup allow, up to 8.
    Small calls always use one.
    """
    global _chosen
    if count is not None and (isinstance(count, bool) or not hasattr(count, "__index__")):
        raise TypeError(f"count must be an integer or None, not {count!r}")
    _chosen = None if count is None else _checked("count", operator.index(count))


def get_threads() -> int:
    """How many threads may share one call."""
    if _chosen:
        return _chosen
    if (text := places.setting("THREADS")) is None:
        return min(usable_cpus(), MOST_BY_DEFAULT)
    return _checked("DETOPS_THREADS", int(text) if text.strip().isdecimal() else text)


def _checked(name: str, count: int | str) -> int:
    if isinstance(count, str) or not 1 <= count <= MAX_PARTS:
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_PARTS}, not {count!r}")
    return count


class _Part:
    """Whoever comes first runs it, so a caller never waits for a worker that has not begun."""

    def __init__(self, work: Callable[[int], int], index: int) -> None:
        self._work: Callable[[int], int] | None = work
        self._index, self.lock, self.error = index, threading.Lock(), list[Exception]()

    def run(self) -> None:
        """The caller holds the lock."""
        work, self._work = self._work, None
        try:
            if work:
                work(self._index)
        except Exception as error:
            self.error.append(error)

    def cancel(self) -> None:
        with self.lock:
            self._work = None


class _Pool:
    def __init__(self) -> None:
        self.waiting, self._workers = SimpleQueue[_Part](), list[threading.Thread]()

    def grow_to(self, count: int) -> None:
        with suppress(RuntimeError):  # no thread can start, so the caller does all the parts
            while len(self._workers) < count:
                (worker := threading.Thread(target=self._serve, name="tvm_detops", daemon=True)).start()
                self._workers.append(worker)

    def offer(self, parts: list[_Part]) -> None:
        self.grow_to(len(parts))
        for part in parts if self._workers else ():
            self.waiting.put(part)

    def _serve(self) -> None:
        while True:
            with (part := self.waiting.get()).lock:
                part.run()


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def run_parts(work: Callable[[int], int], count: int) -> int:
    """Returns the first part's result once no part is running any longer."""
    others = [_Part(work, index) for index in range(1, count)]
    try:
        _pool.offer(others)
        result = work(0)
        patience = time.perf_counter() + PATIENCE_SECONDS
        for part in reversed(others):
            while part.lock.locked() and time.perf_counter() < patience:
                _yield_cpu()
            with part.lock:
                part.run()
            if part.error:
                raise part.error[0]
    except BaseException:  # such as Ctrl-C; the next call reuses the memory that the parts write
        for part in others:
            part.cancel()
        raise
    return result
