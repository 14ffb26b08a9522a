"""A fork waits for other threads' first calls. Its child would inherit their half-done imports and their locks."""

import logging  # noqa: F401, so that its fork hook runs after ours: it takes a lock that a first call needs
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_changed = threading.Condition()
_busy: list[int] = []  # a thread for each block that has not ended


@contextmanager
def delaying_forks() -> Iterator[None]:
    """For code that imports or builds. Threads never wait for one another here, which could deadlock with imports."""
    with _changed:
        _busy.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy.remove(threading.get_ident())
            _changed.notify_all()


def _wait() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy) <= {threading.get_ident()})


os.register_at_fork(before=_wait, after_in_parent=_changed.release, after_in_child=_changed.release)
