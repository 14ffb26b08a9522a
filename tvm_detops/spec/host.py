"""What this machine's CPU can execute."""

import platform
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tvm_detops.spec.errors import DetopsError

_MODEL_FIELDS = ("cpu family", "model", "CPU implementer", "CPU part")


@cache
def cpu_fields() -> dict[str, str]:
    """The first processor's entry in /proc/cpuinfo."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first = "".join(iter(lambda: next(lines, "\n"), "\n"))
    except OSError as error:
        raise DetopsError(f"tvm_detops runs on Linux, and cannot read the CPU's features here: {error}") from None
    return dict(re.findall(r"^(.+?)\s*: *(.*)$", first, re.MULTILINE))


def cpu_name() -> str:
    """With the numbers that tell generations apart, which a virtual machine's name often does not."""
    fields = cpu_fields()
    numbers = [f"{key.lower().removeprefix('cpu ')} {fields[key]}" for key in _MODEL_FIELDS if key in fields]
    return f"{fields.get('model name', platform.machine())} ({', '.join(numbers)})"


def obstacle(architecture: str, features: Iterable[str]) -> str | None:
    """Why code that needs this architecture and these features cannot run here, or None if it can."""
    if architecture != platform.machine():
        return f"it needs {architecture}, and this CPU is {platform.machine()}"
    present = (cpu_fields().get("flags") or cpu_fields().get("Features", "")).split()
    missing = sorted(set(features) - set(present))
    return f"this CPU lacks {', '.join(missing)}" if missing else None
