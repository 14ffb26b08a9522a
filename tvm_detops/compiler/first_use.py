"""The child process that builds one kernel for runtime/first_use.py."""

import os
import pickle
import sys

from tvm_detops.compiler.build import Builder, keep_torch_out
from tvm_detops.runtime import places
from tvm_detops.runtime.first_use import OUTCOME, Order
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS


def main() -> None:
    keep_torch_out()
    places.name_a_home()
    message = ""
    try:
        build(pickle.load(sys.stdin.buffer))
    except DetopsError as error:
        message = str(error)
    os.write(1, OUTCOME + message.encode(errors="surrogateescape"))
    os._exit(0)  # nothing may print after that, and TVM is slow to unload


def build(order: Order) -> None:
    kernel, device, target, folder = order
    variants = KERNELS[kernel].variants
    try:
        builder = Builder(target, folder, places.log_folders(), keeps_objects=False)
        if device and (toolkit := builder.linker.toolkit or 0) > device.driver[0]:
            raise DetopsError(f"nvcc is of CUDA {toolkit}, which this driver cannot run; set NVCC to an older one")
        builder.build_all(variants[:1] if device else variants)
    except OSError as error:
        raise DetopsError(
            f"cannot build {kernel} in {folder}: {error}; set DETOPS_CACHE to a writable folder"
        ) from None
