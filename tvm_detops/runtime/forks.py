"""A fork waits for other threads' first calls. Its child would inherit their half-done imports and their locks."""

import logging  # noqa: F401, so that its fork hook runs after ours: it takes a lock that a first call needs
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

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


def _renew_property_locks() -> None:
    """In Python 3.11, each `cached_property` has one lock for all instances, which another thread may have held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tvm_detops.")]
    for kind in {one for module in modules for one in vars(module).values() if isinstance(one, type)}:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_renew_property_locks)
os.register_at_fork(before=_wait, after_in_parent=_changed.release, after_in_child=_changed.release)
