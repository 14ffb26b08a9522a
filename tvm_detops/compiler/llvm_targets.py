"""A target as LLVM sees it, checked against what the loader will test the CPU for."""

import msgspec
import tvm
from tvm.target import codegen

from tvm_detops.runtime.suggestions import suggestion
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Target

# The extensions that LLVM may use for code such as ours: its name for each, and /proc/cpuinfo's.
_SAME = """avx avx2 avx512bw avx512cd avx512dq avx512f avx512ifma avx512vbmi avx512vl bmi2 f16c fma fma4 gfni movbe
popcnt sse4a ssse3 tbm xop cssc i8mm mops sha3 sve sve2"""
CPU_FLAGS = {name: name for name in _SAME.split()} | {
    "avx10.1": "avx10",
    "avx512bitalg": "avx512_bitalg",
    "avx512fp16": "avx512_fp16",
    "avx512vbmi2": "avx512_vbmi2",
    "avx512vnni": "avx512_vnni",
    "avx512vpopcntdq": "avx512_vpopcntdq",
    "avxifma": "avx_ifma",
    "avxvnni": "avx_vnni",
    "bmi": "bmi1",
    "egpr": "apx",
    "lzcnt": "abm",
    "sse3": "pni",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "dotprod": "asimddp",
    "fullfp16": "asimdhp",
    "neon": "asimd",
    "rdm": "asimdrdm",
}
ARMV7_FLAGS = {"neon": "neon", "vfp3": "vfpv3", "vfp4": "vfpv4", "hwdiv-arm": "idiva", "dotprod": "asimddp"}


def llvm_target(target: Target) -> tvm.target.Target:
    options = {key: list(value) if key == "mattr" else value for key, value in msgspec.to_builtins(target.llvm).items()}
    known = sorted(codegen.llvm_get_cpu_archlist(tvm.target.Target({"kind": "llvm", "mtriple": target.llvm.mtriple})))
    if target.llvm.mcpu and target.llvm.mcpu not in known:
        raise DetopsError(f"LLVM knows no mcpu {target.llvm.mcpu!r}; {suggestion(target.llvm.mcpu, known)}")
    result = tvm.target.Target({"kind": "llvm", "num-cores": 1, **options})
    flags = ARMV7_FLAGS if target.architecture == "armv7l" else CPU_FLAGS
    used = {flags[name] for name in codegen.llvm_get_cpu_features(result) if name in flags}
    if unlisted := sorted(used - set(target.cpu_features)):
        raise DetopsError(f"its mcpu and mattr use more than the loader would check; add {unlisted} to cpu_features")
    return result
