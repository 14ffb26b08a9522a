"""Building one kernel, for this machine, when a call first needs it."""

import logging
from contextlib import closing
from pathlib import Path

from tvm_detops.compiler.build import Builder
from tvm_detops.spec import places
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import host_target


def build_in_cache(kernel: str) -> Path:
    """Builds the kernel's variants, and returns their bundle's folder."""
    target = host_target()
    folder = places.cached_bundle(target.name)
    try:
        builder = Builder(target, folder, places.log_folders(), keeps_objects=False)
        with closing(builder.build(KERNELS[kernel].variants)) as results:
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
