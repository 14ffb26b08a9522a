"""What a board says of its CPU."""

from typing import NamedTuple

from tvm_detops.runtime import host
from tvm_detops.runtime.cpu_features import arm_features
from tvm_detops.spec.targets import Target


class Cpu(NamedTuple):
    architecture: str
    features: frozenset[str]
    name: str
    is_emulated: bool
    deployed_folder: str

    @classmethod
    def from_report(cls, report: str) -> "Cpu":
        """As helper.c writes it."""
        architecture, words, is_marked, folder, cpuinfo = report.split("\n", 4)
        fields = host.parse_cpuinfo(cpuinfo)
        if architecture != "aarch64":
            return cls(architecture, host.features_in(fields), host.cpu_name(fields), is_marked == "1", folder)
        features = frozenset(one for one, is_present in arm_features(map(int, words.split())).items() if is_present)
        # QEMU shows its own host's CPU, or one with no maker.
        if is_marked == "1" or int(fields.get("CPU implementer", "0"), 0) == 0:
            return cls(architecture, features, "aarch64 under emulation", True, folder)
        name = host.cpu_name(fields, architecture)
        return cls(architecture, features | host.features_in(fields), name, False, folder)

    def incompatibility(self, target: Target) -> str | None:
        return host.incompatibility(target.architecture, target.cpu_features, self.architecture, self.features)
