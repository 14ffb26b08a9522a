"""Runs an ARM kernel under QEMU, through replay.c."""

import ctypes
import hashlib
import shutil
import struct
import subprocess
from functools import cache
from importlib import util
from pathlib import Path

import numpy as np
from filelock import FileLock

from support.backends import BUILT, VARIANTS, bundle, variants_on
from support.covering import skip_unless_built_with
from tvm_detops.compiler.link import ffi_headers, find_linker
from tvm_detops.runtime.manifests import read_manifest
from tvm_detops.runtime.targets import load_target
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import Tensor
from tvm_detops.spec.variants import best_variant

SOURCE = Path(__file__).with_suffix(".c")
# The emulator, Debian's C library for it, and the oldest core that the target is for.
MACHINES = {
    "aarch64": ("qemu-aarch64", "/usr/aarch64-linux-gnu", "cortex-a53"),
    "armv7l": ("qemu-arm", "/usr/arm-linux-gnueabihf", "cortex-a8"),
}
INTEGER, FLOAT, INPUT, OUTPUT = range(4)
MOST_AXES = 8


def skip_reason(target):
    """Why the target cannot be emulated here, or None if it can."""
    emulator, sysroot, _ = MACHINES[load_target(target).architecture]
    if not util.find_spec("ziglang"):
        return "the cross extra is not installed"
    if not shutil.which(emulator) or not Path(sysroot, "lib", "libc.so.6").exists():
        return f"{emulator} or {sysroot} is missing: apt install qemu-user libc6-arm64-cross libc6-armhf-cross"
    return None


@cache
def _command(name):
    target = load_target(name)
    program = BUILT / "replay" / f"{target.architecture}.{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}"
    program.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(program.with_name(f"{target.architecture}.lock")):
        if not program.exists():
            flags = ["-O1", "-g", "-rdynamic", f"-I{ffi_headers()}", "-ldl"]
            subprocess.run([*find_linker(target).command, SOURCE, *flags, "-o", program], check=True)
    emulator, sysroot, oldest = MACHINES[target.architecture]
    return [emulator, "-L", sysroot, "-cpu", target.llvm.mcpu or oldest], program


def replay(target, variant, library, arguments, qemu_options=()):
    """As a call of the kernel, without the scratch: it fills the outputs, and returns the result."""
    request, outputs = [], []
    for declared, value in zip(KERNELS[variant.kernel].plan.arguments[:-1], arguments, strict=True):
        if not isinstance(declared, Tensor):
            is_float = declared.dtype.startswith("float")
            request.append(struct.pack("<qd88x", FLOAT, value) if is_float else struct.pack("<qq88x", INTEGER, value))
            continue
        array = value if isinstance(value, np.ndarray) else np.from_dlpack(value)
        kind, shape = OUTPUT if declared.is_output else INPUT, (*array.shape, *[0] * MOST_AXES)[:MOST_AXES]
        fields = kind, array.nbytes, "iuf".index(array.dtype.kind), 8 * array.itemsize, array.ndim, *shape
        request += [struct.pack("<13q", *fields), array.tobytes()]
        if declared.is_output:
            outputs.append(array)
    emulator, program = _command(target)
    command = [*emulator, *qemu_options, program, library, f"__tvm_ffi_{variant.symbol}"]
    done = subprocess.run(command, input=b"".join(request), capture_output=True, timeout=300)
    assert done.returncode == 0, f"{variant.name} on {target}: {done.stderr.decode()}"
    start = 8
    for array in outputs:
        ctypes.memmove(array.ctypes.data, done.stdout[start : start + array.nbytes], array.nbytes)  # may be read-only
        start += array.nbytes
    return struct.unpack_from("<q", done.stdout)[0]


@cache
def libraries(target, kernel):
    """Each variant of the kernel with its library, by name."""
    skip_unless_built_with(variants_on(target), kernel)
    folder, wanted = bundle(target, kernel), {variant.name for variant in VARIANTS if variant.kernel == kernel}
    return {one.name: (one, folder / one.library) for one in read_manifest(folder).variants if one.name in wanted}


def run_emulated(target, step, arguments):
    """An executor, once it has its target."""
    built = libraries(target, step.kernel)
    best = best_variant([variant for variant, _ in built.values()], step.sizes)
    return replay(target, *built[best.name], arguments)
