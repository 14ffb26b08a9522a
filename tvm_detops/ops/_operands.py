"""What an operator declares of each tensor that it takes: how to read one that no bound call takes as it is."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tvm_detops.ops._precision import is_float64, needs_float64
from tvm_detops.ops._quantized import in_storage
from tvm_detops.runtime.tensors import INT32, Array, Tensor, as_floats, as_integers, as_real


class Operand(NamedTuple):
    """Those that are read as float64 are then rounded to float32, unless one `needs_float64`."""

    name: str
    read: Callable[[Tensor, str], Array] = as_floats
    is_box_list: bool = False  # an empty list stands for no boxes
    is_optional: bool = False
    needs_float64: Callable[[Tensor, Array], bool] = lambda given, array: False
    check_rounding: Callable[[Tensor, str], None] | None = None  # of the given tensor, if it had to be converted


def as_network_floats(value: Tensor, name: str) -> Array:
    """As `as_floats`, but 8- and 16-bit integers are refused, since they lack their scale."""
    return as_floats(value, name, as_real)


def boxes(name: str, is_box_list: bool = False, has_sides: bool = False) -> Operand:
    """The call is in float64 if they are, or if float32 does not hold them."""
    read = partial(as_floats, has_sides=True) if has_sides else as_floats
    return Operand(name, read, is_box_list, needs_float64=lambda given, array: needs_float64(array, given))


def scores(name: str, is_box_list: bool = False) -> Operand:
    """Or deltas. The call is in float64 if they are."""
    return Operand(name, as_network_floats, is_box_list, needs_float64=lambda given, _: is_float64(given))


def integers(name: str, is_optional: bool = False) -> Operand:
    return Operand(name, partial(as_integers, dtype=INT32), is_optional=is_optional)


def stored(name: str, check_rounding: Callable[[Tensor, str], None] | None = None) -> Operand:
    """In float32, in float16 or quantised, as it is given."""
    return Operand(name, in_storage, check_rounding=check_rounding)
