"""What this machine's CPU can execute, and what NVIDIA's driver says of its GPUs."""

import ctypes
import os
import platform
import re
from collections.abc import Iterable, Mapping, Set
from functools import cache
from pathlib import Path

from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Device

# Features go by the names of /proc/cpuinfo. compiler/c/cpu.c asks the CPU for them in the same way.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
# The bits of aarch64's two capability words.
_ARM = (
    """fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm jscvt fcma lrcpc dcpop sha3
    sm3 sm4 asimddp sha512 sve asimdfhm dit uscat ilrcpc flagm ssbs sb paca pacg""",
    """dcpodp sve2 sveaes svepmull svebitperm svesha3 svesm4 flagm2 frint svei8mm svef32mm svef64mm svebf16
    i8mm bf16""",
)
# For CPUID's leaves 1, 7 and 0x80000001, in glibc's order: the register, counted from eax, and its bits.
_X86 = (
    (2, {"pni": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4_1": 19, "sse4_2": 20, "movbe": 22, "popcnt": 23,
         "xsave": 26, "avx": 28, "f16c": 29}),
    (1, {"bmi1": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28, "avx512bw": 30,
         "avx512vl": 31}),
    (2, {"lahf_lm": 0, "abm": 5}),
)  # fmt: skip
_MODEL_FIELDS = ("cpu family", "model", "CPU implementer", "CPU part")
DRIVER = "libcuda.so.1"
_MAJOR, _MINOR = 75, 76  # the driver's numbers for the parts of a compute capability


def arm_features(words: Iterable[int]) -> dict[str, bool]:
    return {
        name: bool(word >> bit & 1)
        for word, names in zip(words, _ARM, strict=True)
        for bit, name in enumerate(names.split())
    }


@cache
def asked_features() -> dict[str, bool]:
    """Whether this CPU has each that can be asked for. On x86, that takes glibc 2.33."""
    libc = ctypes.CDLL(None)
    if os.uname().machine == "aarch64" and hasattr(libc, "getauxval"):
        libc.getauxval.restype = ctypes.c_ulong
        return arm_features(libc.getauxval(ctypes.c_ulong(kind)) for kind in (_AT_HWCAP, _AT_HWCAP2))
    if not (leaf_at := getattr(libc, "__x86_get_cpuid_feature_leaf", None)):
        return {}
    leaf_at.restype = ctypes.POINTER(ctypes.c_uint)  # to the four registers, and then their bits that are usable
    usable = [(leaf_at(index)[4 + register], bits) for index, (register, bits) in enumerate(_X86)]
    return {name: bool(word >> bit & 1) for word, bits in usable for name, bit in bits.items()}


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


@cache
def query_device(index: int = 0) -> Device:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise DetopsError(f"NVIDIA's driver ({DRIVER}) is not installed") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            driver.cuGetErrorString(status, ctypes.byref(reason := ctypes.c_char_p(b"")))
            raise DetopsError(f"NVIDIA's driver cannot open GPU {index}: {(reason.value or b'').decode()} ({status})")

    handle, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(handle), index)
    call("cuDeviceGetName", name, len(name), handle)
    call("cuDeviceGetAttribute", ctypes.byref(major), _MAJOR, handle)
    call("cuDeviceGetAttribute", ctypes.byref(minor), _MINOR, handle)
    call("cuDriverGetVersion", ctypes.byref(version))
    return Device.from_numbers(name.value.decode(), major.value, minor.value, version.value)
