"""A GPU tensor with the few parts of NumPy's interface that the operators use."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tvm_detops.runtime.gpu.libraries import Gpu


class GpuArray:
    """Only `tolist` waits for the GPU."""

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
        copied = self.gpu.empty(self.shape, self.dtype)
        copied[...] = self
        return copied

    def tolist(self) -> Any:
        return self.tensor.tolist()
