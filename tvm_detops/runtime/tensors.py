"""Any array in, as a contiguous one that a kernel accepts; results out, as the caller's kind of array."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tvm_detops.runtime.gpu.libraries import GpuArray, gpu_holding
from tvm_detops.runtime.imported import imported
from tvm_detops.runtime.recording import has_tangent, outside_graphs
from tvm_detops.spec.call import Shape as Shape
from tvm_detops.spec.limits import MAX_ELEMENTS, MAX_GPU_ELEMENTS, check_limit

Tensor: TypeAlias = Any  # a NumPy array, a torch tensor, anything with DLPack, or nested lists
Array: TypeAlias = Any  # what an operator makes of one: a NumPy array or a `GpuArray`

FLOAT16, FLOAT32, FLOAT64, INT32, INT64 = map(np.dtype, ("float16", "float32", "float64", "int32", "int64"))


def as_float32(value: Tensor, name: str) -> Array:
    if type(value) is np.ndarray and value.dtype is FLOAT32 and value.flags.carray:
        return value
    array = as_array(value, name)
    if array.dtype == FLOAT32:
        return contiguous(array, FLOAT32)
    if not np.can_cast(array.dtype, np.longdouble) or array.dtype == bool:
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        return contiguous(array, FLOAT32)


def as_real(value: Tensor, name: str, keeps_float16: bool = False) -> Array:
    """For a network's output. If that is in 8- or 16-bit integers, it means nothing without its scale."""
    if type(value) is np.ndarray and value.dtype is FLOAT32 and value.flags.carray:
        return value
    array = as_array(value, name)
    if array.dtype.kind in "iu" and array.itemsize <= 2:
        raise TypeError(f"{name} holds {array.dtype} with no scale; give real numbers or, where taken, a Quantized")
    return contiguous(array, FLOAT16) if keeps_float16 and array.dtype.char == "e" else as_float32(array, name)


def as_floats(
    value: Tensor, name: str, read: Callable[[Tensor, str], Array] = as_float32, has_sides: bool = False
) -> Array:
    """float64 if float32 cannot hold every number of its type, and otherwise as `read` gives it."""
    if type(value) is np.ndarray and value.dtype is FLOAT32 and value.flags.carray:
        return value
    array = as_array(value, name)
    if array.dtype == FLOAT32:
        return contiguous(array, FLOAT32)
    if not is_wide(array.dtype):
        return read(array, name)
    wide = as_float64(array)
    if array.itemsize == 8 and array.dtype.kind != "f":
        _refuse_rounded_integers(array, wide, name, has_sides)
    elif isinstance(value, list | tuple):  # NumPy reads integers as floats if one is a float, or over 2**63
        _refuse_rounded_integers(value, wide, name, has_sides)
    return wide


def _refuse_rounded_integers(given: Tensor, wide: Array, name: str, has_sides: bool) -> None:
    """Boxes with sides need two bits to spare, for the corners that are made from them."""
    if isinstance(wide, GpuArray):
        if wide.gpu.is_capturing():
            return
        wide = as_float64(given := wide.gpu.download(given.tensor))
    if np.count_nonzero(is_far := abs(wide) >= (2.0**51 if has_sides else 2.0**53)):
        for number in np.asarray(given, object)[is_far]:
            if isinstance(number, int) and (has_sides or float(number) != number):
                raise ValueError(
                    f"{name} holds the integer {number}, which is too large for exact results in float64, the widest "
                    "type that the kernels have; subtract an origin that is near to the values"
                )


def is_wide(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize > (4 if dtype.kind == "f" else 2)


def as_float64(array: Array) -> Array:
    if array.itemsize <= 8:
        return contiguous(array, FLOAT64)
    with np.errstate(over="ignore"):
        return contiguous(array, FLOAT64)


def as_integers(value: Tensor, name: str, dtype: np.dtype[Any], whole_floats: bool = False) -> Array:
    """Refuses any value that the conversion would change. On a GPU, where it cannot look, one too large stays so."""
    if type(value) is np.ndarray and value.dtype is dtype and value.flags.carray:
        return value
    array = as_array(value, name)
    if array.size and array.dtype.kind not in ("iufb" if whole_floats else "iu"):
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    if array.dtype == dtype:
        return contiguous(array, dtype)
    if isinstance(array, GpuArray):
        if dtype is INT32 and not np.can_cast(array.dtype, dtype):
            array = array.contiguous(INT64).clip(-MAX_ELEMENTS, MAX_ELEMENTS)
        return array.contiguous(dtype)
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype, order="C", subok=False)
    if np.count_nonzero(changed := converted != array):
        raise ValueError(f"{name} must hold whole numbers that fit {dtype}, but holds {array[changed][0]}")
    return converted


def shape_of(value: Tensor, name: str) -> Shape:
    has_shape = type(value) is np.ndarray or is_torch(value) or gpu_holding(value)
    return tuple((value if has_shape else as_array(value, name)).shape)


def is_torch(value: Tensor) -> bool:
    return (
        type(value) is not np.ndarray and (torch := imported("torch")) is not None and isinstance(value, torch.Tensor)
    )


def like(given: Tensor, result: Array) -> Tensor:
    """A torch or CuPy tensor if the caller gave one, and otherwise the NumPy array."""
    if type(result) is GpuArray:
        return result.tensor
    return imported("torch").from_numpy(result) if is_torch(given) else result


def as_array(value: Tensor, name: str) -> Array:
    if type(value) is np.ndarray and not value.dtype.hasobject and value.size <= MAX_ELEMENTS:
        return value
    return _as_array(name, value)


@partial(outside_graphs, name="tvm_detops")
def _as_array(name: str, value: Tensor) -> Array:
    if imported("numpy.ma") and isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; fill or compress it first")
    if gpu := gpu_holding(value):
        on_gpu = value if isinstance(value, GpuArray) else gpu.read(value, name)
        if on_gpu.size > MAX_GPU_ELEMENTS:
            check_limit(f"on a GPU, the number of elements in {name}", on_gpu.size, MAX_GPU_ELEMENTS)
        return on_gpu
    if is_torch(value):
        if value.device.type != "cpu":
            raise ValueError(f"{name} is on {value.device}, and must be on the CPU or a CUDA device")
        if value.is_quantized:
            raise TypeError(
                f"{name} is a quantised torch tensor; pass Quantized(t.int_repr(), t.q_scale(), t.q_zero_point())"
            )
        is_foreign = value.is_floating_point() and value.element_size() < 4 and str(value.dtype) != "torch.float16"
        value = (value.float() if is_foreign else value).to_dense().numpy(force=True)  # NumPy has no bfloat16
    try:
        needs_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if needs_dlpack else np.asarray(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise ValueError(f"{name} is neither an array on the CPU nor a torch or CuPy tensor: {error}") from None
    if array.dtype == object:
        found = f"{type(value).__name__} of Python objects" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must be an array of numbers, not {found}")
    check_limit(f"the number of elements in {name}", array.size, MAX_ELEMENTS)
    return array


def numpy_views(tensors: Sequence[Tensor]) -> list[Array] | None:
    """If all are None or torch's usual tensors on the CPU, which then take NumPy's quick way. Not if recorded."""
    if (torch := imported("torch")) is None or type(tensors[0]) is not torch.Tensor:
        return None
    for one in tensors:
        if one is None:
            continue
        if type(one) is not torch.Tensor or not one.is_cpu or one.dtype not in (torch.float32, torch.int64):
            return None
        if one.requires_grad or has_tangent(torch, one) or one.layout is not torch.strided or one.is_neg():
            return None
    return [one if one is None else one.numpy() for one in tensors]


def contiguous(array: Array, dtype: np.dtype[Any]) -> Array:
    if isinstance(array, GpuArray):
        return array.contiguous(dtype)
    if array.dtype is dtype and array.flags.carray:
        return array
    if array.dtype != dtype:
        return array.astype(dtype, order="C", subok=False)
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
