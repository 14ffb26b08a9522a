"""Loading targets, from targets/ or from a user's file, and choosing the one for this machine."""

import re
from pathlib import Path
from typing import Any

import msgspec

from tvm_detops.runtime import host, places
from tvm_detops.runtime.files import read_toml
from tvm_detops.runtime.suggestions import suggestion
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import AnyTarget, CudaCode, Device, GpuTarget, Target

FORMAT_VERSION = 1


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


def cpu_target(target: AnyTarget) -> Target:
    """The target itself or, for a GPU's, the plainest one for the CPU that launches its kernels."""
    if isinstance(target, Target):
        return target
    return load_cpu_target("aarch64" if target.architecture == "aarch64" else "x86-64-v2")


def incompatibility(target: AnyTarget) -> str | None:
    """Why this machine cannot run the target, or None if it can."""
    if isinstance(target, Target):
        return host.incompatibility(target.architecture, target.cpu_features)
    try:
        return host.incompatibility(target.architecture, ()) or target.cuda.incompatibility(host.query_device())
    except DetopsError as error:
        return str(error)


def device_target(device: Device) -> GpuTarget:
    """`cuda`, for this device alone."""
    return GpuTarget("cuda", device.name, CudaCode((device.capability,), ptx=False))


def host_target() -> Target:
    """The target that DETOPS_TARGET names, or else the most demanding one, boards aside, that runs here."""
    pinned = places.setting("TARGET")
    if pinned and pinned != "host":
        if pinned not in target_names():
            raise DetopsError(f"DETOPS_TARGET is {pinned!r}, which is no target; {suggestion(pinned, target_names())}")
        target = load_cpu_target(pinned, "DETOPS_TARGET chooses among a CPU's targets, and GPU tensors need no setting")
        if reason := incompatibility(target):
            raise DetopsError(f"DETOPS_TARGET is {pinned}, which cannot run here: {reason}")
        return target
    targets = [target for target in map(load_target, target_names()) if isinstance(target, Target)]
    runnable = [target for target in targets if not incompatibility(target) and not target.is_board]
    if not runnable:
        reasons = "; ".join(f"{target.name}: {incompatibility(target)}" for target in targets)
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
