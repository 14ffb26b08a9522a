"""Launching a call's kernels, with scratch that belongs to the one launch."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tvm_detops.runtime.bundles import find_or_build_bundle
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.libraries import Gpu, GpuArray
from tvm_detops.runtime.host import query_device
from tvm_detops.runtime.tensors import INT32, INT64
from tvm_detops.spec.call import Call, Step, buffers_of
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.limits import MAX_GPU_ELEMENTS, check_limit, check_scratch
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import Device


@cache
@delaying_forks()
def loaded(kernel: str, device: Device) -> Callable[..., int]:
    import tvm_ffi  # which knows torch's streams, and takes its tensors quickly

    bundle = find_or_build_bundle(kernel, device)
    [variant] = bundle.variants(kernel)
    try:
        function: Callable[..., int] = tvm_ffi.load_module(str(bundle.folder / variant.library))[variant.symbol]
    except (RuntimeError, AttributeError) as error:
        raise DetopsError(f"cannot load {bundle.folder / variant.library}: {error}") from None
    return function


class Launcher:
    """The executor of one call's steps on one GPU. Each needs the same scratch every time."""

    def __init__(self, call: Call, gpu: Gpu) -> None:
        for buffer in buffers_of(call):
            check_limit("on a GPU, the number of elements in a result", math.prod(buffer.shape), MAX_GPU_ELEMENTS)
        self._gpu, self._words = gpu, {id(step): 1 for step in call.steps}
        self._has_result = {step.kernel: KERNELS[step.kernel].plan.has_result for step in call.steps}

    def __call__(self, step: Step, arguments: list[Any]) -> GpuArray | int:
        gpu, function = self._gpu, loaded(step.kernel, query_device(self._gpu.index))
        results = [gpu.empty((), INT32)] if self._has_result[step.kernel] else []
        passed = [gpu.tensor_of(one) if type(one) in (GpuArray, np.ndarray) else one for one in (*arguments, *results)]
        while True:
            try:
                needed = -gpu.call(function, [*passed, gpu.make(gpu.library.empty, self._words[id(step)], INT64)])
            except RuntimeError as error:
                raise DetopsError(f"the kernel {step.kernel} could not be launched on {gpu}: {error}") from None
            if needed <= 0:
                return results[0] if results else 0
            self._words[id(step)] = check_scratch(needed)
