"""Any array in, as a contiguous NumPy array that a kernel accepts; results out, as the caller's kind of array."""

import sys
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tvm_detops.spec.limits import MAX_ELEMENTS, check_limit

Tensor: TypeAlias = Any  # a NumPy array, a torch tensor, anything with DLPack, or nested lists
Shape: TypeAlias = tuple[int, ...]

FLOAT16, FLOAT32, INT32, INT64 = map(np.dtype, ("float16", "float32", "int32", "int64"))


def as_float32(value: Tensor, name: str) -> NDArray[np.float32]:
    if type(value) is np.ndarray and value.dtype is FLOAT32 and value.flags.carray:
        return value
    array = as_numpy(value, name)
    if not np.can_cast(array.dtype, np.longdouble) or array.dtype == bool:
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        return contiguous(array, FLOAT32)


def as_real(value: Tensor, name: str, keeps_float16: bool = False) -> NDArray[Any]:
    """For a network's output. If that is in 8- or 16-bit integers, it means nothing without its scale."""
    if type(value) is np.ndarray and value.dtype is FLOAT32 and value.flags.carray:
        return value
    array = as_numpy(value, name)
    if array.dtype.kind in "iu" and array.itemsize <= 2:
        raise TypeError(f"{name} holds {array.dtype} with no scale; give real numbers or, where taken, a Quantized")
    return contiguous(array, FLOAT16) if keeps_float16 and array.dtype.char == "e" else as_float32(array, name)


def as_integers(value: Tensor, name: str, dtype: np.dtype[Any], whole_floats: bool = False) -> NDArray[Any]:
    """Refuses any value that the conversion would change."""
    if type(value) is np.ndarray and value.dtype is dtype and value.flags.carray:
        return value
    array = as_numpy(value, name)
    if array.size and array.dtype.kind not in ("iufb" if whole_floats else "iu"):
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        converted = contiguous(array, dtype)
    if not np.can_cast(array.dtype, dtype) and (changed := array[converted != array]).size:
        raise ValueError(f"{name} must hold whole numbers that fit {dtype}, but holds {changed[0]}")
    return converted


def shape_of(value: Tensor, name: str) -> Shape:
    return tuple((value if type(value) is np.ndarray else as_numpy(value, name)).shape)


def is_torch(value: Tensor) -> bool:
    return type(value) is not np.ndarray and "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def like(given: Tensor, result: NDArray[Any]) -> Tensor:
    """A torch tensor if the caller gave one, and otherwise the NumPy array."""
    return sys.modules["torch"].from_numpy(result) if is_torch(given) else result


def as_numpy(value: Tensor, name: str) -> NDArray[Any]:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; fill or compress it first")
    if is_torch(value):
        if value.device.type != "cpu":
            raise ValueError(f"{name} is on {value.device}, and only CPU tensors are supported; call .cpu() first")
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
        raise ValueError(f"{name} cannot be read as an array on the CPU: {error}") from None
    if array.dtype == object:
        found = f"{type(value).__name__} of Python objects" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must be an array of numbers, not {found}")
    check_limit(f"the number of elements in {name}", array.size, MAX_ELEMENTS)
    return array


def contiguous(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    array = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    if array.flags.writeable:
        return array
    # tvm_ffi refuses read-only arrays. No kernel writes to an input, so a writable alias saves the copy.
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
