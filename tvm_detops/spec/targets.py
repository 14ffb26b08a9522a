"""A target: the CPU or the GPUs that kernels are compiled for."""

import platform
import re
from typing import ClassVar, Literal, TypeAlias

import msgspec

from tvm_detops.spec.devices import CudaCode

# For each architecture: its schedules, its usual LLVM triple, and the widths of its vectors.
_ARCHITECTURES = {
    "x86_64": ("x86", "x86_64-unknown-linux-gnu", (16, 32, 64)),
    "aarch64": ("arm", "aarch64-unknown-linux-gnu", (16,)),
    "armv7l": ("arm", "armv7a-unknown-linux-gnueabihf", (16,)),
}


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
