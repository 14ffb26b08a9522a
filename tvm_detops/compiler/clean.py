"""Removing a bundle."""

import shutil
from contextlib import suppress
from pathlib import Path

from tvm_detops.compiler.build import LOCK, PARTS, locked
from tvm_detops.runtime.manifests import MANIFEST, read_manifest
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.registry import KERNELS


def remove_bundle(folder: Path, dry_run: bool = False) -> bool:
    """Deletes only what a build wrote, since the folder may hold a user's files too. False if it is no bundle."""
    libraries = [file for kernel in KERNELS for file in folder.glob(f"{kernel}.*.{'[0-9a-f]' * 12}.so")]
    try:
        c_files = [folder / file.name for file in read_manifest(folder).c_files]
    except DetopsError:
        if not libraries:
            return False
        c_files = []
    if not dry_run:
        with locked(folder):
            shutil.rmtree(folder / PARTS, ignore_errors=True)
            for file in (folder / MANIFEST, *libraries, *c_files, folder / LOCK):
                file.unlink(missing_ok=True)
        with suppress(OSError):  # it stays unless it is empty
            folder.rmdir()
    return True
