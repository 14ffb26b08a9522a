"""What this machine's CPU can execute."""

import platform
import re
from collections.abc import Iterable, Mapping, Set
from functools import cache
from pathlib import Path

from tvm_detops.runtime.cpu_features import asked_features
from tvm_detops.spec.errors import DetopsError

_MODEL_FIELDS = ("cpu family", "model", "CPU implementer", "CPU part")


def parse_cpuinfo(text: str) -> dict[str, str]:
    """The first processor's entry."""
    return dict(re.findall(r"^(.+?)\s*: *(.*)$", text.partition("\n\n")[0], re.MULTILINE))


@cache
def cpu_fields() -> dict[str, str]:
    try:
        with Path("/proc/cpuinfo").open() as lines:  # only the first entry is read, since each takes time
            return parse_cpuinfo("".join(iter(lambda: next(lines, "\n"), "\n")))
    except OSError as error:
        if asked_features():
            return {}
        raise DetopsError(f"tvm_detops runs on Linux, and cannot read the CPU's features here: {error}") from None


def features_in(fields: Mapping[str, str]) -> frozenset[str]:
    return frozenset((fields.get("flags") or fields.get("Features", "")).split())


def own_features() -> Set[str]:
    """An emulator may show its host's /proc/cpuinfo, and a sandbox none, so the CPU itself has the last word."""
    asked, listed = asked_features(), features_in(cpu_fields())
    present = {name for name, is_present in asked.items() if is_present}
    if listed.isdisjoint({"asimd", "pni"} & asked.keys()):  # the list is not even of this architecture
        listed |= present
    return listed - (asked.keys() - present)


def cpu_name(fields: Mapping[str, str] | None = None, architecture: str = "") -> str:
    """With the numbers that tell generations apart, which a virtual machine's name often does not."""
    fields = cpu_fields() if fields is None else fields
    numbers = [f"{key.lower().removeprefix('cpu ')} {fields[key]}" for key in _MODEL_FIELDS if key in fields]
    return f"{fields.get('model name', architecture or platform.machine())} ({', '.join(numbers)})"


def incompatibility(
    architecture: str, features: Iterable[str], machine: str = "", present: Set[str] | None = None
) -> str | None:
    """Why code that needs this architecture and these features cannot run on a machine, by default this one."""
    if architecture != (machine := machine or platform.machine()):
        return f"it needs {architecture}, and this CPU is {machine}"
    missing = sorted(set(features) - (own_features() if present is None else present))
    return f"this CPU lacks {', '.join(missing)}" if missing else None
