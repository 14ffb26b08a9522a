"""A target: the CPU or the GPUs that kernels are compiled for, and which devices can run a GPU's code."""

import platform
import re
from typing import Annotated, ClassVar, Literal, NamedTuple, TypeAlias

import msgspec

OLDEST = 70  # the first capability whose warps synchronise as the kernels assume
_TEGRA = (87,)  # binaries for desktop GPUs do not run on these
# For each architecture: its schedules, its usual LLVM triple, and the widths of its vectors.
_ARCHITECTURES = {
    "x86_64": ("x86", "x86_64-unknown-linux-gnu", (16, 32, 64)),
    "aarch64": ("arm", "aarch64-unknown-linux-gnu", (16,)),
    "armv7l": ("arm", "armv7a-unknown-linux-gnueabihf", (16,)),
}


class Device(NamedTuple):
    """An NVIDIA GPU, as its driver describes it."""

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


class LlvmOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    mtriple: str
    mcpu: str | None = None
    mattr: tuple[str, ...] = ()


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    description: str
    architecture: Literal["x86_64", "aarch64", "armv7l"]
    schedules: Literal["x86", "arm"]
    vector_bytes: Literal[16, 32, 64]
    cpu_features: tuple[str, ...]
    llvm: LlvmOptions
    extends: str | None = None
    is_board: bool = False  # scheduled for one core, which no feature identifies: so it is used only when named

    def __post_init__(self) -> None:
        schedules, triple, widths = _ARCHITECTURES[self.architecture]
        machines = "armv7[al]?" if self.architecture == "armv7l" else self.architecture
        for key, values, pattern, wanted in (
            ("schedules", [self.schedules], schedules, repr(schedules)),
            ("vector_bytes", [str(self.vector_bytes)], "|".join(map(str, widths)), str(widths[0])),
            ("mtriple", [self.llvm.mtriple], rf"{machines}(-\w+)?-linux-\w+", f"one like {triple!r}"),
            ("mattr", self.llvm.mattr, r"[+-][a-z0-9_.-]+", "+ or - and one feature in lower case, as in '+neon'"),
            ("cpu_features", self.cpu_features, r"[a-z0-9_]+", "one word of /proc/cpuinfo for each, in lower case"),
        ):
            if wrong := [value for value in values if not re.fullmatch(pattern, value, re.ASCII)]:
                raise ValueError(f"{key} has {wrong[0]!r}, but a target for {self.architecture} needs {wanted}")


class GpuTarget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    description: str
    cuda: CudaCode
    architecture: Literal["x86_64", "aarch64"] = msgspec.field(default_factory=platform.machine)  # type: ignore[arg-type]
    extends: str | None = None
    cpu_features: ClassVar[tuple[str, ...]] = ()


AnyTarget: TypeAlias = Target | GpuTarget
