"""An NVIDIA GPU, as its driver describes it, and which code it can run."""

from typing import Annotated, NamedTuple

import msgspec

OLDEST = 70  # the first capability whose warps synchronise as the kernels assume
_TEGRA = (87,)  # binaries for desktop GPUs do not run on these


class Device(NamedTuple):
    name: str
    capability: int  # 86 for sm_86
    driver: tuple[int, int]  # the newest CUDA that the driver knows

    @classmethod
    def from_numbers(cls, name: str, major: int, minor: int, driver: int) -> "Device":
        return cls(name, 10 * major + minor, (driver // 1000, driver % 1000 // 10))

    @property
    def is_emulated(self) -> bool:
        return "emulat" in self.name.lower()

    @property
    def incompatibility(self) -> str | None:
        """Why no build can serve the device, or None if one can."""
        if self.capability >= OLDEST:
            return None
        return f"the {self.name} is sm_{self.capability}, and the kernels need sm_{OLDEST} or later; use CPU arrays"


class CudaCode(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a library holds, or is to hold."""

    architectures: Annotated[tuple[Annotated[int, msgspec.Meta(ge=OLDEST, le=999)], ...], msgspec.Meta(min_length=1)]
    ptx: bool = True  # of the highest architecture
    toolkit: int | None = None  # CUDA's major version

    def incompatibility(self, device: Device) -> str | None:
        """Why the device cannot run the code, or None if it can."""
        if device.incompatibility:
            return device.incompatibility
        own = device.capability
        has_binary = any(
            one == own or (one < own and one // 10 == own // 10 and not {one, own} & {*_TEGRA})
            for one in self.architectures
        )
        if not (has_binary or (self.ptx and max(self.architectures) <= own)):
            built = ", ".join(f"sm_{one}" for one in self.architectures)
            return f"the {device.name} is sm_{own}, and it holds only {built}; a target file can add {own}"
        if self.toolkit and self.toolkit > device.driver[0]:
            return (
                f"it needs a driver for CUDA {self.toolkit}, and this one is for {device.driver[0]}.{device.driver[1]}"
            )
        return None
