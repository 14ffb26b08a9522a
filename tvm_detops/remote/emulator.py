"""An aarch64 board for those who have none: the real server, under QEMU, on 127.0.0.1."""

import os
import platform
import select
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tvm_detops.remote.addresses import Address
from tvm_detops.remote.programs import SERVER, server_folder
from tvm_detops.runtime import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.targets import Target

START_SECONDS = 60
PACKAGES = "on Debian or Ubuntu: apt install qemu-user libstdc++6-arm64-cross"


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
    """It installs into a folder of its own, so that it never replaces what was deployed to this machine."""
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
