"""Building one kernel, for this machine or one of its GPUs, when a call first needs it."""

import logging
import sys
from contextlib import closing, suppress
from pathlib import Path

from tvm_detops.compiler.build import Builder
from tvm_detops.runtime import places
from tvm_detops.runtime.targets import device_target, host_target
from tvm_detops.spec.devices import Device
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS


def build_in_cache(kernel: str, device: Device | None) -> Path:
    """Builds the kernel's variants, and returns their bundle's folder."""
    target, variants = device_target(device) if device else host_target(), KERNELS[kernel].variants
    folder = places.cached_bundle(target.name, target.extends, device.capability if device else None)
    places.name_a_home()
    try:
        builder = Builder(target, folder, places.log_folders(), keeps_objects=False)
        if device and (toolkit := builder.linker.toolkit or 0) > device.driver[0]:
            raise DetopsError(f"nvcc is of CUDA {toolkit}, which this driver cannot run; set NVCC to an older one")
        _tell_terminal(f"tvm_detops: compiling {kernel} for {target.name}, once; it is kept in {places.cache_root()}")
        with closing(builder.build(variants[:1] if device else variants)) as results:
            for job, error in results:
                if error:
                    raise error
                logging.getLogger("tvm_detops").debug(
                    "built %s (%s) in %s", job.variant.name, job.setting.origin, folder
                )
    except OSError as error:
        raise DetopsError(
            f"cannot build {kernel} in {folder}: {error}; set DETOPS_CACHE to a writable folder"
        ) from None
    return folder


def _tell_terminal(line: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # a program may have closed or replaced stderr
        if sys.stderr.isatty():
            print(line, file=sys.stderr, flush=True)
