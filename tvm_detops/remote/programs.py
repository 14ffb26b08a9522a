"""Compiles the C programs that run on a board: the helper libraries, and the server that needs no Python."""

import hashlib
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from tvm_detops.compiler.build import locked
from tvm_detops.compiler.link import find_linker, run_linker
from tvm_detops.compiler.nvcc import ffi_headers
from tvm_detops.runtime import places
from tvm_detops.runtime.targets import load_cpu_target
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Target

SOURCES = Path(__file__).parent
SERVER = "detops-server"
# What the server loads, and the wheel that each comes in.
RUNTIME = {"tvm/lib/libtvm_runtime.so": "apache-tvm", "tvm_ffi/lib/libtvm_ffi.so": "apache-tvm-ffi"}


def helper_library(target: Target, name: str = "helper") -> Path:
    def build(folder: Path) -> None:
        _compile(target, f"{name}.c", folder / f"{name}.so", ["-shared", "-fPIC", "-ldl"])

    return _cached(f"{name}-{target.architecture}", find_linker(target).description, build) / f"{name}.so"


def server_folder() -> Path:
    """The aarch64 server with its two libraries, which pip fetches the first time."""
    target = load_cpu_target("aarch64")
    pins = [f"{package}=={metadata.version(package)}" for package in RUNTIME.values()]

    def build(folder: Path) -> None:
        _fetch_runtime(pins, folder)
        _compile(target, "server.c", folder / SERVER, ["-L.", "-ltvm_ffi", "-ldl", "-Wl,-rpath,$ORIGIN"])

    return _cached("server-aarch64", " ".join([*pins, find_linker(target).description]), build)


def _cached(name: str, tools: str, build: Callable[[Path], None]) -> Path:
    recipe = tools + places.digest_files(sorted(SOURCES.glob("*.[ch]")))
    folder = places.cache_root() / "programs" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with locked(folder.parent):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            build(draft)
            draft.rename(folder)
    return folder


def _compile(target: Target, source: str, output: Path, flags: Sequence[str]) -> None:
    run_linker(find_linker(target), ["-O2", "-s", f"-I{ffi_headers()}", str(SOURCES / source), *flags], output)


def _fetch_runtime(pins: Sequence[str], folder: Path) -> None:
    with tempfile.TemporaryDirectory() as wheels:
        options = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64", "--dest", wheels]
        command = [sys.executable, "-m", "pip", "download", *options, *pins]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            raise DetopsError(f"cannot fetch TVM's runtime: {shlex.join(command)}\n{result.stderr.strip()[-2000:]}")
        for member, package in RUNTIME.items():
            with zipfile.ZipFile(next(Path(wheels).glob(f"{package.replace('-', '_')}-*.whl"))) as wheel:
                (folder / Path(member).name).write_bytes(wheel.read(member))
