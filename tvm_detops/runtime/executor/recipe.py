"""How the executor is compiled: at install, into a device wheel, or on first use in a clone that has changed.

The build hook runs this file before anything is installed, so it imports only the standard library.
"""

import hashlib
import os
import platform
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
OLDEST_PYTHON = "cp310"  # whose stable ABI it uses
_FLAGS = ("-shared", "-fPIC", "-O3", "-s", "-pthread", "-fvisibility=hidden")
OBJECT_BYTES = object.__basicsize__  # of this Python; a free-threaded one has more than the stable ABI's


def library_name(architecture: str = platform.machine(), object_bytes: int = OBJECT_BYTES) -> str:
    """It has the digest of the sources, so that a library is never used with others."""
    sources = b"".join(file.read_bytes() for file in sorted(FOLDER.glob("*.[ch]")))
    digest = hashlib.sha256(sources + repr((_FLAGS, object_bytes)).encode()).hexdigest()
    return f"_executor_{architecture}_{digest[:12]}.abi3.so"


def compiler_arguments(object_bytes: int = OBJECT_BYTES) -> list[str]:
    """All but the output."""
    return [*_FLAGS, f"-DOBJECT_BYTES={object_bytes}", str(FOLDER.resolve() / "executor.c")]


def system_compiler() -> list[str] | None:
    import shlex
    import shutil

    command = shlex.split(os.environ.get("CC") or "cc")
    return command if command and shutil.which(command[0]) else None


def compile_into(folder: Path) -> Path:
    """For this machine, with its C compiler or else with zig."""
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory(prefix=".work-", dir=folder) as work:
        compiler, draft = system_compiler() or [sys.executable, "-m", "ziglang", "cc"], Path(work, library_name())
        variables = {"ZIG_GLOBAL_CACHE_DIR": work, "ZIG_LOCAL_CACHE_DIR": work} | dict(os.environ)
        command = [*compiler, *compiler_arguments(), "-o", str(draft)]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise OSError(f"it needs a C compiler; install gcc or clang, set CC, or add ziglang\n{done.stderr[-2000:]}")
        return draft.replace(folder / draft.name)
