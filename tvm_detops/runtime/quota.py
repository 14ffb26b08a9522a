"""How many CPUs this process may keep busy. A container's limit is a quota of time, which no affinity shows."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROCESS = Path("/proc/self")
USUAL_MOUNT = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0))
    return min(count, cpu_quota() or count)


@cache
def cpu_quota() -> int | None:
    """The lowest of this process's cgroups and those above them, in CPUs, rounded up."""
    return min(filter(None, map(_quota_in, _groups())), default=None)


def _groups() -> Iterator[Path]:
    mounts = [line.split() for line in _lines("mountinfo") if " - cgroup" in line]
    for _, controllers, group in (line.split(":", 2) for line in _lines("cgroup")):
        if controllers and "cpu" not in controllers.split(","):  # version 2 names none
            continue
        # Each is a part of the tree, and where that is mounted. A container sees only its own part.
        views = [("/", USUAL_MOUNT / controllers)] + [
            (root, Path(place))
            for _, _, _, root, place, *_, kind, _, options in mounts
            if ("cpu" in options.split(",") if controllers else kind == "cgroup2")
        ]
        for root, place in views:
            if Path(group).is_relative_to(root):
                inner = Path(group).relative_to(root)
                yield from (place / folder for folder in (inner, *inner.parents))


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((PROCESS / name).read_bytes()).split("\n")[:-1]
    except OSError:
        return []


def _quota_in(group: Path) -> int | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
            quota, period = (int(word) for file in files for word in (group / file).read_bytes().split())
            return math.ceil(quota / period) if min(quota, period) > 0 else None
    return None
