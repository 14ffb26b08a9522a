"""Where a call runs: where its tensors are."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tvm_detops.ops._quantized import unwrapped
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.gpu.libraries import Gpu, gpu_holding
from tvm_detops.runtime.tensors import INT32, INT64, Array, Tensor, as_integers


def gpu_of(**tensors: Tensor) -> Gpu | None:
    """The GPU that holds them all, or None if the CPU does. Plain lists of numbers go with either."""
    for value in tensors.values():
        if type(value) is not np.ndarray and value is not None:
            break
    else:
        return None
    places: dict[Gpu | None, str] = {}
    for name, value in tensors.items():
        is_list = isinstance(value, list | tuple)
        for tensor in value if is_list and value and hasattr(value[0], "shape") else [unwrapped(value)]:
            if not (tensor is None or isinstance(tensor, list | tuple | range | np.generic)):
                places.setdefault(gpu_holding(tensor), name)
    if len(places) > 1:
        found = " and ".join(f"{name} on {gpu or 'the CPU'}" for gpu, name in places.items())
        raise ValueError(f"a call's tensors must be on one device and, on a GPU, of one library; but it has {found}")
    return next(iter(places), None)


def refuse_gpu(operator: str, **tensors: Tensor) -> None:
    if gpu := gpu_of(**tensors):
        raise ValueError(f"{operator} runs only on the CPU, but {next(iter(tensors))} is on {gpu}")


def joined(gpu: Gpu | None, arrays: Sequence[Array]) -> Array:
    if gpu is None:
        return np.concatenate(arrays)
    return GpuArray(
        gpu, gpu.library.concatenate([*map(gpu.tensor_of, arrays)]), np.result_type(*(one.dtype for one in arrays))
    )


def image_of_each_row(gpu: Gpu | None, counts: Array, rows: int) -> Array:
    """On a GPU the counts may not add up, and the rows beyond them are then in no image."""
    if gpu is None:
        return np.arange(len(counts), dtype=INT32).repeat(counts)
    if not isinstance(counts, GpuArray):  # they may differ in each call, and an upload would wait
        filled = gpu.empty((rows,), INT32)
        for image, (start, end) in enumerate(pairwise(accumulate(counts.tolist(), initial=0))):
            filled[start:end] = image
        return filled
    library = gpu.library
    ends = library.cumsum(counts.contiguous(INT64).clip(0, rows).tensor, 0)
    images = library.searchsorted(ends, gpu.make(library.arange, rows, INT64), side="right")
    return as_integers(images, "images", INT32)


def kept_where_listed(gpu: Gpu | None, scores: Array, labels: Array, listed: Sequence[int]) -> Array:
    """The scores, with NaN for those whose labels are not listed."""
    if gpu is None:
        with delaying_forks():  # `isin` may import numpy.ma
            return np.where(np.isin(labels, listed), scores, np.float32("nan"))
    nothing = gpu.tensor_of(np.full(1, np.nan, scores.dtype))
    known, own = gpu.tensor_of(np.array(sorted(listed) or [0], INT64)), gpu.tensor_of(labels)
    nearest = known[gpu.library.searchsorted(known, own).clip(0, len(known) - 1)]  # `isin` may wait for the GPU
    return GpuArray(
        gpu, gpu.library.where((nearest == own) & bool(listed), gpu.tensor_of(scores), nothing), scores.dtype
    )
