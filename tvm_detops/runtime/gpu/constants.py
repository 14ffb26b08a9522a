"""Copies on a GPU of the small tables that calls take, such as anchors. Each is uploaded once, for all streams."""

import threading
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tvm_detops.spec.errors import DetopsError

if TYPE_CHECKING:
    from tvm_detops.runtime.gpu.libraries import Gpu

LARGEST_REREAD = 1 << 13  # bytes; a larger table is read only once, since none is ever changed
MOST_BYTES, LEAST_CHARGE = 32 << 20, 4 << 10


class Constants:
    """When it is full, all go at once, but for those whose addresses a CUDA graph has captured."""

    def __init__(self, gpu: "Gpu") -> None:
        self._gpu, self._lock, self._bytes = gpu, threading.Lock(), 0
        self._held: dict[Hashable, Any] = {}
        self._keys: dict[int, Hashable] = {}  # of the large tables that are alive
        self._retired = self._held.copy()  # another thread may be about to launch with one of these
        self._captured = self._held.copy()

    def get(self, table: NDArray[Any]) -> Any:
        key = self._key(table)
        if (copy := self._held.get(key)) is None:
            copy = self._captured.get(key)
        if not self._gpu.is_capturing():
            return self._upload(key, table) if copy is None else copy
        if copy is None:
            raise DetopsError(
                "a CUDA graph cannot capture the upload of a call's tables; make the same call once before"
            )
        return self._captured.setdefault(key, copy)

    def _key(self, table: NDArray[Any]) -> Hashable:
        if (key := self._keys.get(id(table))) is None:
            key = table.shape, table.dtype, table.tobytes()
            if table.nbytes > LARGEST_REREAD:
                self._keys[id(table)] = key
                weakref.finalize(table, self._keys.pop, id(table), None)
        return key

    def _upload(self, key: Hashable, table: NDArray[Any]) -> Any:
        with self._lock:
            if self._bytes > MOST_BYTES:
                self._gpu.synchronize()
                self._retired, self._held, self._bytes = self._held, {}, 0
            self._bytes += max(table.nbytes, LEAST_CHARGE)
            return self._held.setdefault(key, self._gpu.upload(table))
