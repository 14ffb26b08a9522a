"""How many threads may share a call."""

import operator

from tvm_detops.runtime import places
from tvm_detops.runtime.quota import usable_cpus
from tvm_detops.spec.limits import MAX_PARTS

MOST_BY_DEFAULT = 8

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
