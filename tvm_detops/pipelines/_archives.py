"""Heads that were saved with `numpy.savez`."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_detops.spec.limits import check_limit
from tvm_detops.spec.plans.heads import MAX_TENSORS

MAX_BYTES = 4 << 30  # unpacked


def read_heads(path: Path) -> list[NDArray[Any]]:
    """The file's arrays, in the order in which they were saved. Nothing is unpickled."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not a whole .npz file; write one with numpy.savez(path, *heads)")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                check_limit("their number", len(archive.files), MAX_TENSORS)
                check_limit("their size in bytes", sum(one.file_size for one in archive.zip.infolist()), MAX_BYTES)
                arrays = dict(archive)
        except (
            ValueError,
            OSError,
            EOFError,
            RuntimeError,
            MemoryError,
            TokenError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ValueError(f"{path} cannot be read as arrays: {error}") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError(f"{path} holds {name!r}, which is not an array")
    return list(arrays.values())
