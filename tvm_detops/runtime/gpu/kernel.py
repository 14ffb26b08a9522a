"""Launching a kernel, with scratch that belongs to the one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_detops.runtime.driver import query_device
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.kernel import check_scratch, loaded
from tvm_detops.spec.errors import DetopsError

_WORD = np.dtype("int64")


class GpuKernel:
    """For calls with the same shapes and settings, which all need the same scratch."""

    def __init__(self, name: str) -> None:
        self._name, self._words = name, 1

    def run(self, gpu: Gpu, arguments: Sequence[Any]) -> None:
        [(_, function)] = loaded(self._name, query_device(gpu.index))
        passed = [gpu.tensor_of(one) if type(one) in (GpuArray, np.ndarray) else one for one in arguments]
        while True:
            passed.append(gpu.make(gpu.library.empty, self._words, _WORD))
            try:
                result = gpu.call(function, passed)
            except RuntimeError as error:
                raise DetopsError(f"the kernel {self._name} could not be launched on {gpu}: {error}") from None
            if result >= 0:
                return
            self._words = check_scratch(-result)
            passed.pop()
