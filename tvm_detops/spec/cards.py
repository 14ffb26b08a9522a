"""This machine's NVIDIA cards, as the driver describes them, and which code they can run."""

import ctypes
from functools import cache
from typing import Annotated, NamedTuple

import msgspec

from tvm_detops.spec.errors import DetopsError

DRIVER = "libcuda.so.1"
OLDEST = 70  # the first capability whose warps synchronise as the kernels assume
_MAJOR, _MINOR = 75, 76  # the driver's numbers for the parts of a compute capability
_TEGRA = (87,)  # binaries for desktop cards do not run on these


class Card(NamedTuple):
    name: str
    capability: int  # 86 for sm_86
    driver: tuple[int, int]  # the newest CUDA that the driver knows

    @classmethod
    def from_numbers(cls, name: str, major: int, minor: int, driver: int) -> "Card":
        return cls(name, 10 * major + minor, (driver // 1000, driver % 1000 // 10))

    @property
    def is_emulated(self) -> bool:
        return "emulat" in self.name.lower()

    @property
    def obstacle(self) -> str | None:
        """Why no build can serve the card, or None if one can."""
        if self.capability >= OLDEST:
            return None
        return f"the {self.name} is sm_{self.capability}, and the kernels need sm_{OLDEST} or later; use CPU arrays"


class CudaCode(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a library holds, or is to hold."""

    architectures: Annotated[tuple[Annotated[int, msgspec.Meta(ge=OLDEST, le=999)], ...], msgspec.Meta(min_length=1)]
    ptx: bool = True  # of the highest architecture
    toolkit: int | None = None  # CUDA's major version

    def obstacle(self, card: Card) -> str | None:
        """Why the card cannot run the code, or None if it can."""
        if card.obstacle:
            return card.obstacle
        own = card.capability
        has_binary = any(
            one == own or (one < own and one // 10 == own // 10 and not {one, own} & {*_TEGRA})
            for one in self.architectures
        )
        if not (has_binary or (self.ptx and max(self.architectures) <= own)):
            built = ", ".join(f"sm_{one}" for one in self.architectures)
            return f"the {card.name} is sm_{own}, and it holds only {built}; a target file can add {own}"
        if self.toolkit and self.toolkit > card.driver[0]:
            return f"it needs a driver for CUDA {self.toolkit}, and this one is for {card.driver[0]}.{card.driver[1]}"
        return None


@cache
def card(index: int = 0) -> Card:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        raise DetopsError(f"NVIDIA's driver ({DRIVER}) is not installed") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            driver.cuGetErrorString(status, ctypes.byref(reason := ctypes.c_char_p(b"")))
            raise DetopsError(f"NVIDIA's driver cannot open GPU {index}: {(reason.value or b'').decode()} ({status})")

    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), index)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetAttribute", ctypes.byref(major), _MAJOR, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), _MINOR, device)
    call("cuDriverGetVersion", ctypes.byref(version))
    return Card.from_numbers(name.value.decode(), major.value, minor.value, version.value)
