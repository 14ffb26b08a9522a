"""A GPU and its tensors, as torch and CuPy reach them.

Their allocators reuse memory only in a stream's order, which makes scratch safe.
"""

import math
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tvm_detops.runtime.imported import imported
from tvm_detops.runtime.recording import has_tangent
from tvm_detops.spec.errors import DetopsError

LARGEST_REREAD = 1 << 13  # bytes; a larger table is read only once, since none is ever changed
MOST_BYTES, LEAST_CHARGE = 32 << 20, 4 << 10
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = ("bool", "float16", "float32", "float64", *_INTEGERS)


class GpuArray:
    """With the few parts of NumPy's interface that the operators use. Only `tolist` waits for the GPU."""

    __slots__ = ("dtype", "gpu", "shape", "tensor")

    def __init__(self, gpu: "Gpu", tensor: Any, dtype: np.dtype[Any]) -> None:
        self.gpu, self.tensor, self.dtype, self.shape = gpu, tensor, dtype, tuple[int, ...](tensor.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "GpuArray":
        return GpuArray(self.gpu, self.tensor[index], self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tensor[index] = value if isinstance(value, int) else self.gpu.tensor_of(value)

    def reshape(self, *shape: int) -> "GpuArray":
        return GpuArray(self.gpu, self.tensor.reshape(shape), self.dtype)

    def ravel(self) -> "GpuArray":
        return self.reshape(self.size)

    def view(self, dtype: Any) -> "GpuArray":
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        return GpuArray(self.gpu, self.tensor.view(self.gpu.own_dtype(dtype)), dtype)

    def clip(self, lowest: int, highest: int) -> "GpuArray":
        return GpuArray(self.gpu, self.tensor.clip(lowest, highest), self.dtype)

    def contiguous(self, dtype: np.dtype[Any]) -> "GpuArray":
        tensor = self.gpu.converted(self.tensor, dtype)
        return self if tensor is self.tensor else GpuArray(self.gpu, tensor, dtype)

    def copy(self) -> "GpuArray":
        return GpuArray(self.gpu, self.gpu.copied(self.tensor), self.dtype)

    def tolist(self) -> Any:
        return self.tensor.tolist()


class Constants:
    """Copies on a GPU of the small tables that calls take, such as anchors. Each is uploaded once, for all streams.

    When it is full, all go at once, but for those whose addresses a CUDA graph has captured, and `edition` changes.
    """

    def __init__(self, gpu: "Gpu") -> None:
        self._gpu, self._lock, self._bytes, self.edition = gpu, threading.Lock(), 0, 0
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
                self.edition += 1
            self._bytes += max(table.nbytes, LEAST_CHARGE)
            return self._held.setdefault(key, self._gpu.upload(table))


class Gpu:
    """One GPU, as one library reaches it."""

    LIBRARY: ClassVar[str]
    address: Callable[[Any], int]  # of a tensor's first element

    def __init__(self, index: int) -> None:
        self.index, self.library, self.constants = index, sys.modules[self.LIBRARY], Constants(self)

    def __str__(self) -> str:
        return f"cuda:{self.index} ({self.LIBRARY})"

    def tensor_of(self, array: Any) -> Any:
        """Of a `GpuArray`, or of a table on the host, which must then never be written to."""
        return array.tensor if type(array) is GpuArray else self.constants.get(array)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> GpuArray:
        return GpuArray(self, self.make(self.library.empty, shape, dtype), dtype)

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> GpuArray:
        return GpuArray(self, self.make(self.library.zeros, shape, dtype), dtype)

    def make(self, function: Callable[..., Any], size: Any, dtype: np.dtype[Any]) -> Any:
        raise NotImplementedError

    def read(self, tensor: Any, name: str) -> GpuArray:
        raise NotImplementedError

    def type_of(self, value: Any) -> tuple[Any, np.dtype[Any]] | None:
        """The shape and the type, if it is a tensor on this GPU that a kernel can read as it is."""
        raise NotImplementedError

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return dtype

    def byte_strides(self, tensor: Any) -> tuple[int, ...]:
        return tuple(tensor.strides)

    def copied(self, tensor: Any) -> Any:
        """Contiguous."""
        return tensor.copy()

    def first_rows(self, tensor: Any, counts: Sequence[int]) -> list[Any]:
        """A view of each image's first rows."""
        return [tensor[image, :count] for image, count in enumerate(counts)]

    def converted(self, tensor: Any, dtype: np.dtype[Any]) -> Any:
        """Contiguous and of this type, which is the same tensor if it already is."""
        raise NotImplementedError

    def upload(self, table: Any) -> Any:
        """It has arrived when this returns."""
        raise NotImplementedError

    def download(self, tensor: Any) -> Any:
        """As a NumPy array, for which it waits."""
        raise NotImplementedError

    def is_capturing(self) -> bool:
        raise NotImplementedError

    def synchronize(self) -> None:
        raise NotImplementedError

    def call(self, function: Callable[..., int], arguments: Sequence[Any], scratch: Any) -> int:
        """On the library's current stream. The last argument stands for `scratch`."""
        raise NotImplementedError


class _Torch(Gpu):
    LIBRARY = "torch"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._device, self.address = self.library.device("cuda", index), self.library.Tensor.data_ptr
        self._own = {np.dtype(name): getattr(self.library, name) for name in _TYPES}
        self._plain = {own: plain for plain, own in self._own.items()}

    def make(self, function: Callable[..., Any], size: Any, dtype: np.dtype[Any]) -> Any:
        return function(size, dtype=self._own[dtype], device=self._device)

    def read(self, tensor: Any, name: str) -> GpuArray:
        if self._is_special(tensor):
            tensor = tensor.detach().to_dense().resolve_neg()
        if tensor.dtype not in self._plain:
            if not tensor.is_floating_point():
                raise TypeError(f"{name} must hold real numbers, not {tensor.dtype}")
            tensor = tensor.float()  # such as bfloat16
        return GpuArray(self, tensor, self._plain[tensor.dtype])

    def type_of(self, value: Any) -> tuple[Any, np.dtype[Any]] | None:
        if not (isinstance(value, self.library.Tensor) and value.is_cuda and value.get_device() == self.index):
            return None
        if self._is_special(value) or not value.is_contiguous() or value.dtype not in self._plain:
            return None
        return value.shape, self._plain[value.dtype]

    def _is_special(self, tensor: Any) -> bool:
        has_gradients = tensor.requires_grad or has_tangent(self.library, tensor)
        return bool(has_gradients or tensor.layout is not self.library.strided or tensor.is_neg())

    def own_dtype(self, dtype: np.dtype[Any]) -> Any:
        return self._own[dtype]

    def byte_strides(self, tensor: Any) -> tuple[int, ...]:
        return tuple(stride * tensor.element_size() for stride in tensor.stride())

    def copied(self, tensor: Any) -> Any:
        return tensor.clone(memory_format=self.library.contiguous_format)

    def first_rows(self, tensor: Any, counts: Sequence[int]) -> list[Any]:
        """Indexing takes twice as long."""
        each, (step, *strides), start = tensor.shape[2:], tensor.stride(), tensor.storage_offset()
        return [tensor.as_strided((count, *each), strides, start + image * step) for image, count in enumerate(counts)]

    def converted(self, tensor: Any, dtype: np.dtype[Any]) -> Any:
        return (tensor if tensor.dtype is self._own[dtype] else tensor.to(self._own[dtype])).contiguous()

    def upload(self, table: Any) -> Any:
        return self.library.from_numpy(table).to(self._device)

    def download(self, tensor: Any) -> Any:
        return tensor.cpu().numpy()

    def is_capturing(self) -> bool:
        return bool(self.library.cuda.is_current_stream_capturing())

    def synchronize(self) -> None:
        self.library.cuda.synchronize(self._device)

    def call(self, function: Callable[..., int], arguments: Sequence[Any], scratch: Any) -> int:
        return function(*arguments[:-1], scratch)  # given one of torch's tensors, tvm_ffi asks torch for the stream


class _Cupy(Gpu):
    LIBRARY = "cupy"
    address = attrgetter("data.ptr")

    def make(self, function: Callable[..., Any], size: Any, dtype: np.dtype[Any]) -> Any:
        if (current := self.library.cuda.runtime.getDevice()) != self.index:
            raise ValueError(f"the arrays are on {self}, but CuPy's current device is {current}; use `with a.device:`")
        return function(size, dtype=dtype)

    def read(self, tensor: Any, name: str) -> GpuArray:
        return GpuArray(self, tensor, tensor.dtype)

    def type_of(self, value: Any) -> tuple[Any, np.dtype[Any]] | None:
        is_here = isinstance(value, self.library.ndarray) and value.device.id == self.index
        return (value.shape, value.dtype) if is_here and value.flags.c_contiguous else None

    def converted(self, tensor: Any, dtype: np.dtype[Any]) -> Any:
        return tensor.astype(dtype, order="C", copy=False)

    def upload(self, table: Any) -> Any:
        tensor = self.make(self.library.empty, table.shape, table.dtype)
        tensor.set(np.asarray(table, order="C"))
        self.library.cuda.get_current_stream().synchronize()
        return tensor

    def download(self, tensor: Any) -> Any:
        return tensor.get()

    def is_capturing(self) -> bool:
        return bool(self.library.cuda.get_current_stream().is_capturing())

    def synchronize(self) -> None:
        self.library.cuda.Device(self.index).synchronize()

    def call(self, function: Callable[..., int], arguments: Sequence[Any], scratch: Any) -> int:
        import tvm_ffi

        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", self.index), self.library.cuda.get_current_stream().ptr):
            return function(*arguments)


@cache
def known_gpu(kind: type[Gpu], index: int) -> Gpu:
    return kind(index)


def gpu_holding(value: Any) -> Gpu | None:
    if type(value) is np.ndarray:
        return None
    if (torch := imported("torch")) and isinstance(value, torch.Tensor):
        return known_gpu(_Torch, value.get_device()) if value.is_cuda else None
    if (cupy := imported("cupy")) and isinstance(value, cupy.ndarray):
        return known_gpu(_Cupy, value.device.id)
    return value.gpu if type(value) is GpuArray else None
