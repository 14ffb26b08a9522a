"""The C programs that run on a board: the helper libraries, and the server that needs no Python, also under QEMU."""

import hashlib
import os
import platform
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from tvm_detops.compiler.folders import locked
from tvm_detops.compiler.link import ffi_headers, find_linker, run_linker
from tvm_detops.remote.addresses import Address
from tvm_detops.runtime import places
from tvm_detops.runtime.targets import load_cpu_target
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Target

SOURCES = Path(__file__).parent
SERVER = "detops-server"
# What the server loads, and the wheel that each comes in.
RUNTIME = {"tvm/lib/libtvm_runtime.so": "apache-tvm", "tvm_ffi/lib/libtvm_ffi.so": "apache-tvm-ffi"}
START_SECONDS = 60
PACKAGES = "on Debian or Ubuntu: apt install qemu-user libstdc++6-arm64-cross"


def helper_library(target: Target, name: str = "helper") -> Path:
    def build(folder: Path) -> None:
        _compile(target, f"{name}.c", folder / f"{name}.so", ["-shared", "-fPIC", "-ldl"])

    return _cached(f"{name}-{target.architecture}", find_linker(target).identity(), build) / f"{name}.so"


def server_folder() -> Path:
    """The aarch64 server with its two libraries, which pip fetches the first time."""
    target = load_cpu_target("aarch64")
    pins = [f"{package}=={metadata.version(package)}" for package in RUNTIME.values()]

    def build(folder: Path) -> None:
        _fetch_runtime(pins, folder)
        _compile(target, "server.c", folder / SERVER, ["-L.", "-ltvm_ffi", "-ldl", "-Wl,-rpath,$ORIGIN"])

    return _cached("server-aarch64", [*pins, *find_linker(target).identity()], build)


def _cached(name: str, tools: Sequence[str], build: Callable[[Path], None]) -> Path:
    recipe = " ".join(tools) + places.digest_files(sorted(SOURCES.glob("*.[ch]")))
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


def qemu_command(target: Target) -> list[str]:
    if target.architecture != "aarch64":
        raise DetopsError(f"--emulate runs aarch64 targets, and {target.name} is for {target.architecture}")
    if not (qemu := shutil.which("qemu-aarch64") or shutil.which("qemu-aarch64-static")):
        raise DetopsError(f"--emulate needs qemu-aarch64, which is not on PATH; {PACKAGES}")
    root = os.environ.get("QEMU_LD_PREFIX") or ("/" if platform.machine() == "aarch64" else "/usr/aarch64-linux-gnu")
    if root != "/" and not any(Path(root).glob("**/libstdc++.so.6")):
        raise DetopsError(f"--emulate needs aarch64's C and C++ libraries, which are not in {root}; {PACKAGES}")
    # With the target's own CPU, an instruction that it lacks is caught.
    wanted = target.llvm.mcpu or "cortex-a53"
    models = subprocess.run([qemu, "-cpu", "help"], capture_output=True, text=True, check=False)
    return [qemu, "-L", root, "-cpu", wanted if wanted in models.stdout.split() else "max"]


@contextmanager
def emulated_board(target: Target, deployed: Path | None = None) -> Iterator[Address]:
    """An aarch64 board for those who have none: the real server, on 127.0.0.1.

    It installs into a folder of its own, so that it never replaces what was deployed to this machine.
    """
    command = [*qemu_command(target), str(server_folder() / SERVER), "--port", "0"]
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile() as errors:
        folder = (deployed or places.cache_root() / "emulated-board").resolve()
        variables = {**os.environ, "DETOPS_EMULATED": "1", "DETOPS_DEPLOYED": str(folder), "TMPDIR": work}
        with subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True, process_group=0
        ) as server:
            try:
                assert server.stdout
                line = server.stdout.readline() if select.select([server.stdout], [], [], START_SECONDS)[0] else ""
                if not line.startswith("listening on "):
                    errors.seek(0)
                    reason = errors.read().decode(errors="replace").strip()
                    raise DetopsError(f"the emulated board did not start: {reason}")
                yield Address.parse(line.split()[-1])
            finally:
                os.killpg(server.pid, signal.SIGKILL)  # with the process that it forks for a client
