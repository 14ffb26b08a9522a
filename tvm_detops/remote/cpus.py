"""What a board says of its CPU."""

from typing import NamedTuple

from tvm_detops.spec import host
from tvm_detops.spec.targets import Target

# Linux's names for the bits of aarch64's two capability words. They also hold under QEMU, whose /proc/cpuinfo may not.
_ARM_CAPABILITIES = (
    """fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm jscvt fcma lrcpc dcpop sha3
    sm3 sm4 asimddp sha512 sve asimdfhm dit uscat ilrcpc flagm ssbs sb paca pacg""",
    """dcpodp sve2 sveaes svepmull svebitperm svesha3 svesm4 flagm2 frint svei8mm svef32mm svef64mm svebf16
    i8mm bf16""",
)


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
        features = {
            name
            for word, names in zip(words.split(), _ARM_CAPABILITIES, strict=True)
            for bit, name in enumerate(names.split())
            if int(word) >> bit & 1
        }
        # QEMU shows its own host's CPU, or one with no maker.
        if is_marked == "1" or int(fields.get("CPU implementer", "0"), 0) == 0:
            return cls(architecture, frozenset(features), "aarch64 under emulation", True, folder)
        return cls(
            architecture,
            frozenset(features | host.features_in(fields)),
            host.cpu_name(fields, architecture),
            False,
            folder,
        )

    def obstacle(self, target: Target) -> str | None:
        return host.obstacle(target.architecture, target.cpu_features, self.architecture, self.features)
