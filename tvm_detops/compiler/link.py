"""From a compiled module or CUDA source to a shared library that needs nothing of TVM's runtime."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any, NamedTuple

from tvm_detops.runtime import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import AnyTarget, GpuTarget

GLIBC_FLOOR = "2.17"
LIBRARY_FLAGS = ("-shared", "-s")
ZIG_TRIPLES = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "armv7l": "arm-linux-gnueabihf"}
# zig's own choice has NEON, which would crash the C library before it could say that the CPU lacks it.
ZIG_FLAGS = {"armv7l": ("-mcpu=baseline-neon-d32",)}
USUAL_NVCC = "/usr/local/cuda/bin/nvcc"
# cudart is linked in, so a library needs only the driver and tvm_ffi, which is loaded before it.
NVCC_FLAGS = (
    *("-std=c++17", "-O2", "--fmad=false", "-w"),
    *("-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-Xlinker=-s"),
)
# The one function that a kernel needs from its caller, and what LLVM turns loops into.
ALLOWED = frozenset({"TVMFFIErrorSetRaisedFromCStrParts", "memcpy", "memmove", "memset"})


class Linker(NamedTuple):
    command: tuple[str, ...]
    description: str  # for the manifest
    toolkit: int | None = None  # CUDA's major version

    def identity(self) -> list[str]:
        """What decides its output, with no path that differs between two installs of the same tools."""
        flags = [flag for flag in self.command[1:] if not flag.startswith("-I")]
        if self.toolkit or "ziglang" in flags:  # the description has their versions
            return [self.description, *flags, *LIBRARY_FLAGS]
        return [self.description, _ask(self.command, "--version").partition("\n")[0], *LIBRARY_FLAGS]


def find_linker(target: AnyTarget, prefers_zig: bool = False) -> Linker:
    """The system's C compiler for this machine's own architecture, and otherwise zig, from the `cross` extra."""
    if isinstance(target, GpuTarget):
        return find_nvcc(target)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    is_native = target.architecture == platform.machine()
    has_zig = util.find_spec("ziglang")
    if is_native and compiler and shutil.which(compiler[0]) and not (prefers_zig and has_zig):
        return Linker(tuple(compiler), shlex.join(compiler))
    if has_zig:
        triple = f"{ZIG_TRIPLES[target.architecture]}.{GLIBC_FLOOR}"
        command = (sys.executable, "-m", "ziglang", "cc", "-target", triple, *ZIG_FLAGS.get(target.architecture, ()))
        return Linker(command, f"zig {metadata.version('ziglang')} {triple}")
    problem = f"the C compiler {shlex.join(compiler)!r} is not on PATH" if is_native else "it is for another CPU"
    remedy = "install gcc or clang, set CC, or add" if is_native else "add"
    raise DetopsError(f"cannot link {target.name}: {problem}; {remedy} the `cross` extra (pip install ziglang)")


def link(module: Any, linker: Linker, library: Path) -> None:
    """Writes `library`, with its object file or its source beside it."""
    if isinstance(module, str):
        (source := library.with_suffix(".cu")).write_text(module, "utf-8")
        with tempfile.TemporaryDirectory() as apart:  # nvcc hands its source's whole path to a shell
            shutil.copy(source, apart)
            shutil.move(run_linker(linker, [source.name], Path(apart, library.name)), library)
        return
    (object_file := library.with_suffix(".o")).write_bytes(code := _object_code(module))
    # Only TVM's own runtime fills these pointers in, so a kernel that allocates or spawns threads would segfault.
    if b"TVMBackend" in code:
        raise DetopsError(f"{library.stem} calls TVM's runtime, which a kernel must not")
    check_symbols(run_linker(linker, [*LIBRARY_FLAGS, object_file.name], library))


def _object_code(module: Any) -> bytes:
    """Through a file in memory, since LLVM ends the process if a write fails, as on a full disk."""
    descriptor = ctypes.CDLL(None).memfd_create(b"kernel", 0)  # not every build of Python has os.memfd_create
    with os.fdopen(descriptor, "rb") as file:
        module.write_to_file(f"/proc/self/fd/{descriptor}", "o")
        return file.read()


def run_linker(linker: Linker, arguments: Sequence[str], output: Path) -> Path:
    return run_tool(linker, [*arguments, "-o", output.name], output)


def run_tool(linker: Linker, arguments: Sequence[str], output: Path) -> Path:
    """It runs in the output's folder, whose name a compiler might take for an option, or copy into its assembly."""
    program, *flags = linker.command
    command = [str(Path(shutil.which(program) or program).absolute()), *flags, *arguments]
    variables = os.environ | _zig_cache() if "zig" in linker.description else None
    result = subprocess.run(
        command, cwd=output.parent, env=variables, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode or not output.is_file():
        raise DetopsError(f"linking failed: {output.name}, with {linker.description}\n{result.stderr.strip()[-2000:]}")
    return output


def _zig_cache() -> dict[str, str]:
    """zig cannot link without one, and its own is in the home, which may be read-only or absent."""
    if os.environ.get("ZIG_GLOBAL_CACHE_DIR"):
        return {}
    for place in (places.user_cache, places.cache_root, places.temporary_cache):
        with suppress(OSError):
            if root := place():
                (folder := root.absolute() / "zig").mkdir(parents=True, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder))
    return {}


def find_nvcc(target: GpuTarget) -> Linker:
    named = shlex.split(os.environ.get("NVCC", ""))
    command = named or [shutil.which("nvcc") or USUAL_NVCC]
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
    flags = *_host_compiler(target), *NVCC_FLAGS, *codes, f"-I{ffi_headers()}"
    return Linker((*command, *flags), f"nvcc {version[1]}", toolkit)


def _ask(command: Sequence[str], option: str) -> str:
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


def undefined_symbols(library: Path) -> set[str]:
    """Without the weak ones, which may stay unresolved."""
    from elftools.common.exceptions import ELFError  # a device has no pyelftools, and an idle build needs none
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            table: Any
            [table] = ELFFile(file).iter_sections("SHT_DYNSYM")
            undefined = [one for one in table.iter_symbols() if one["st_shndx"] == "SHN_UNDEF"]
    except (ELFError, ValueError):
        raise DetopsError(f"{library.name} is not an ELF shared library") from None
    return {one.name for one in undefined if one.name and one["st_info"]["bind"] != "STB_WEAK"}


def check_symbols(library: Path) -> None:
    """A linker accepts any symbol, and only loading would fail."""
    if stray := sorted(undefined_symbols(library) - ALLOWED):
        raise DetopsError(f"{library.name} needs {', '.join(stray)}, which a device may not have")
