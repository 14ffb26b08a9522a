"""Targets: the TOML files in targets/, and those that users write."""

import platform
import re
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import msgspec

from tvm_detops.runtime import host, places
from tvm_detops.runtime.files import read_toml
from tvm_detops.spec import cards
from tvm_detops.spec.errors import DetopsError, suggestion

FORMAT_VERSION = 1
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

    @property
    def obstacle(self) -> str | None:
        """Why this machine cannot run the target, or None if it can."""
        return host.obstacle(self.architecture, self.cpu_features)


class GpuTarget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    description: str
    cuda: cards.CudaCode
    architecture: Literal["x86_64", "aarch64"] = msgspec.field(default_factory=platform.machine)  # type: ignore[arg-type]
    extends: str | None = None
    cpu_features: ClassVar[tuple[str, ...]] = ()

    @property
    def obstacle(self) -> str | None:
        try:
            return host.obstacle(self.architecture, ()) or self.cuda.obstacle(cards.card())
        except DetopsError as error:
            return str(error)

    @property
    def cpu_target(self) -> Target:
        """The plainest one for the CPU that launches the kernels."""
        return load_cpu_target("aarch64" if self.architecture == "aarch64" else "x86-64-v2")


AnyTarget: TypeAlias = Target | GpuTarget


def target_names() -> list[str]:
    return sorted(file.stem for file in places.TARGETS.glob("*.toml"))


def load_target(name: str) -> AnyTarget:
    """The target with this name, or in this TOML file. "host" is the best one that this machine runs."""
    if name == "host":
        return host_target()
    if name.lower().endswith(".toml"):
        return _read_target(Path(name))
    if name not in target_names():
        raise ValueError(f"no target is called {name!r}; {suggestion(name, ['host', *target_names()])}")
    return _read_target(places.TARGETS / f"{name}.toml")


def load_cpu_target(name: str, advice: str = "name a CPU's target") -> Target:
    if isinstance(target := load_target(name), GpuTarget):
        raise DetopsError(f"{name} is for a GPU; {advice}")
    return target


def card_target(card: cards.Card) -> GpuTarget:
    """`cuda`, for this card alone."""
    return GpuTarget("cuda", card.name, cards.CudaCode((card.capability,), ptx=False))


def host_target() -> Target:
    """The target that DETOPS_TARGET names, or else the most demanding one, boards aside, that runs here."""
    pinned = places.setting("TARGET")
    if pinned and pinned != "host":
        if pinned not in target_names():
            raise DetopsError(f"DETOPS_TARGET is {pinned!r}, which is no target; {suggestion(pinned, target_names())}")
        target = load_cpu_target(pinned, "DETOPS_TARGET chooses among a CPU's targets, and GPU tensors need no setting")
        if target.obstacle:
            raise DetopsError(f"DETOPS_TARGET is {pinned}, which cannot run here: {target.obstacle}")
        return target
    targets = [target for target in map(load_target, target_names()) if isinstance(target, Target)]
    runnable = [target for target in targets if not target.obstacle and not target.is_board]
    if not runnable:
        reasons = "; ".join(f"{target.name}: {target.obstacle}" for target in targets)
        raise DetopsError(f"no target runs on this machine ({reasons})")
    return max(runnable, key=lambda target: len(target.cpu_features))


def _read_target(path: Path) -> AnyTarget:
    if not re.fullmatch(r"\w[\w.+-]*", path.stem, re.ASCII):
        raise ValueError(f"{path}: the file's name is the target's, so use only letters, digits and _ . + -")
    table = read_toml(path, FORMAT_VERSION)
    table = _extend(table, path) if "extends" in table else table
    kind: type[AnyTarget] = GpuTarget if "cuda" in table and "schedules" not in table else Target
    known = [field for field in kind.__struct_fields__ if field != "name"]
    for key in table:
        if key not in known:
            raise ValueError(f"{path}: unknown key {key!r}; {suggestion(key, [*known, 'format_version'])}")
    try:
        return msgspec.convert({**table, "name": path.stem}, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: {error}") from None


def _extend(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Lays a file's table over its base's. CPU features add up, since the base's instructions are still used."""
    base_name = table["extends"]
    if base_name not in target_names():
        raise ValueError(f"{path}: extends {base_name!r}, which is no target; choose from {', '.join(target_names())}")
    base = msgspec.to_builtins(load_target(base_name))
    del base["name"]
    merged = {**base, **table}
    if isinstance(table.get("cpu_features"), list) and "cpu_features" in base:
        merged["cpu_features"] = [*base["cpu_features"], *table["cpu_features"]]
    for key in ("llvm", "cuda"):
        if isinstance(table.get(key), dict) and key in base:
            merged[key] = {**base[key], **table[key]}
    return merged
