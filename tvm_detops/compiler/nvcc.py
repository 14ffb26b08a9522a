"""Finding NVIDIA's compiler, and its flags for a target."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from importlib import util
from pathlib import Path
from typing import NamedTuple

from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import GpuTarget

USUAL_PLACE = "/usr/local/cuda/bin/nvcc"
# cudart is linked in, so a library needs only the driver and tvm_ffi, which is loaded before it.
FLAGS = ("-std=c++17", "-O2", "--fmad=false", "-w", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-Xlinker=-s")


class Nvcc(NamedTuple):
    command: tuple[str, ...]
    version: str
    toolkit: int


def find_nvcc(target: GpuTarget) -> Nvcc:
    named = shlex.split(os.environ.get("NVCC", ""))
    command = named or [shutil.which("nvcc") or USUAL_PLACE]
    if not shutil.which(command[0]):
        problem = f"NVCC is {shlex.join(named)!r}, which is no program" if named else "nvcc is not on PATH"
        raise DetopsError(f"cannot build {target.name}: {problem}; install the CUDA toolkit, or set NVCC to its nvcc")
    if not (version := re.search(r", V((\d+)\.\S+)", _ask(command, "--version"))):
        raise DetopsError(f"cannot build {target.name}: `{shlex.join(command)} --version` does not answer as nvcc does")
    if target.cuda.toolkit not in (None, toolkit := int(version[2])):
        raise DetopsError(
            f"cannot build {target.name}: it needs CUDA {target.cuda.toolkit}, and {command[0]} is {version[1]}; "
            "set NVCC to the right toolkit's"
        )
    codes = _codes(target, _ask(command, "--list-gpu-arch"), version[1])
    return Nvcc((*command, *_host_compiler(target), *FLAGS, *codes, f"-I{ffi_headers()}"), version[1], toolkit)


def _ask(command: list[str], option: str) -> str:
    return subprocess.run([*command, option], capture_output=True, text=True, errors="replace", check=False).stdout


def _codes(target: GpuTarget, listed: str, version: str) -> list[str]:
    """For a GPU that nvcc does not know, the PTX of an earlier one, which its driver compiles."""
    wanted, codes = target.cuda.architectures, []
    known = [*map(int, re.findall(r"^compute_(\d+)$", listed, re.MULTILINE))] or wanted
    if min(wanted) < min(known):
        raise DetopsError(
            f"cannot build {target.name}: nvcc {version} builds for sm_{min(known)} and later, and not for "
            f"sm_{min(wanted)}; set NVCC to an older toolkit's"
        )
    for one in wanted:
        nearest = max(other for other in known if other <= one)
        if nearest == one:
            codes.append(f"-gencode=arch=compute_{nearest},code=sm_{nearest}")
        if nearest < one or (target.cuda.ptx and one == max(wanted)):
            codes.append(f"-gencode=arch=compute_{nearest},code=compute_{nearest}")
    return list(dict.fromkeys(codes))


def ffi_headers() -> Path:
    package = util.find_spec("tvm_ffi")  # importing it would slow an idle build down
    assert package and package.origin
    return Path(package.origin).with_name("include")


def _host_compiler(target: GpuTarget) -> list[str]:
    named = os.environ.get("CUDAHOSTCXX")
    if not named and target.architecture == platform.machine():
        return []
    if not (found := shutil.which(compiler := named or f"{target.architecture}-linux-gnu-g++")):
        raise DetopsError(
            f"cannot build {target.name}: the C++ compiler {compiler!r} is not on PATH; install it, or set CUDAHOSTCXX"
        )
    return ["-ccbin", str(Path(found).absolute())]
