"""From a compiled module or CUDA source to a shared library that needs nothing of TVM's runtime."""

import ctypes
import os
import platform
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

from tvm_detops.compiler.nvcc import find_nvcc
from tvm_detops.compiler.symbols import check_symbols
from tvm_detops.runtime import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import AnyTarget, GpuTarget

GLIBC_FLOOR = "2.17"
LIBRARY_FLAGS = ("-shared", "-s")
ZIG_TRIPLES = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "armv7l": "arm-linux-gnueabihf"}


class Linker(NamedTuple):
    command: tuple[str, ...]
    description: str  # for the manifest
    toolkit: int | None = None  # CUDA's major version

    def identity(self) -> list[str]:
        """What decides its output, with no path that differs between two installs of the same tools."""
        flags = [flag for flag in self.command[1:] if not flag.startswith("-I")]
        if self.toolkit or "ziglang" in flags:  # the description has their versions
            return [self.description, *flags, *LIBRARY_FLAGS]
        version = subprocess.run([*self.command, "--version"], capture_output=True, errors="replace", check=False)
        return [self.description, version.stdout.partition("\n")[0], *LIBRARY_FLAGS]


def find_linker(target: AnyTarget, prefers_zig: bool = False) -> Linker:
    """The system's C compiler for this machine's own architecture, and otherwise zig, from the `cross` extra."""
    if isinstance(target, GpuTarget):
        nvcc = find_nvcc(target)
        return Linker(nvcc.command, f"nvcc {nvcc.version}", nvcc.toolkit)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    is_native = target.architecture == platform.machine()
    has_zig = util.find_spec("ziglang")
    if is_native and compiler and shutil.which(compiler[0]) and not (prefers_zig and has_zig):
        return Linker(tuple(compiler), shlex.join(compiler))
    if has_zig:
        triple = f"{ZIG_TRIPLES[target.architecture]}.{GLIBC_FLOOR}"
        command = (sys.executable, "-m", "ziglang", "cc", "-target", triple)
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
    """It runs in the output's folder, whose name a compiler might take for an option, or copy into its assembly."""
    program, *flags = linker.command
    command = [str(Path(shutil.which(program) or program).absolute()), *flags, *arguments, "-o", output.name]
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
