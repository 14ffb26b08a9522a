"""The arguments of a compiled kernel."""

from typing import Literal, NamedTuple, TypeAlias, TypeVar, cast

import msgspec


class Tensor(NamedTuple):
    """A contiguous tensor. A named dimension takes its size from the call, unless the variant fixes it."""

    name: str
    dtype: str
    shape: tuple[str | int, ...]
    is_output: bool = False


class Scalar(NamedTuple):
    """A number passed by value. A variant may fix an integer one, as it fixes a dimension."""

    name: str
    dtype: str


Signature: TypeAlias = tuple[Tensor | Scalar, ...]

# Every kernel's last argument. Given too little, the kernel does nothing and returns minus the words that it needs.
SCRATCH = Tensor("scratch", "int64", ("scratch_words",))
# A launch returns before it has run. So what a CPU kernel returns, a GPU kernel writes here, if it is ever needed.
RESULT = Tensor("result", "int32", (), is_output=True)

# How real numbers lie in a tensor. A kernel takes all but float32 as plain bits, so it needs no half type, and one
# kernel serves signed and unsigned integers.
Storage: TypeAlias = Literal["float32", "float16", "q8", "q16", "float32_or_q8"]
STORED_DTYPES = {"float32": "float32", "float16": "uint16", "q8": "uint8", "q16": "uint16", "float32_or_q8": "uint8"}


# A float64 plan takes, computes and returns in that type whatever it otherwise would in float32.
Precision: TypeAlias = Literal["float32", "float64"]
_Argument = TypeVar("_Argument", bound=Tensor | Scalar)


def in_precision(precision: Precision, *arguments: _Argument) -> tuple[_Argument, ...]:
    return tuple(cast(_Argument, one._replace(dtype=precision)) if one.dtype == "float32" else one for one in arguments)


def floats(*names: str) -> Signature:
    return tuple(Scalar(name, "float32") for name in names)


def integers(*names: str) -> Signature:
    return tuple(Scalar(name, "int32") for name in names)


def stored(name: str, storage: Storage, *shape: str | int) -> Signature:
    """An input and, if it may be quantised, its scale, its zero point, and its top bit if signed or else 0.

    A "float32_or_q8" tensor is passed as bytes, and is float32 if its scale is 0.
    """
    if storage == "float32_or_q8":
        shape = (*shape[:-1], f"{name}_row_bytes")
    tensor = Tensor(name, STORED_DTYPES[storage], shape)
    if storage in ("float32", "float16"):
        return (tensor,)
    return (tensor, *floats(f"{name}_scale"), *integers(f"{name}_zero_point", f"{name}_sign_bit"))


def output(name: str, dtype: str, *shape: str | int) -> Tensor:
    return Tensor(name, dtype, shape, is_output=True)


# The last settings of a kernel that threads can share. With `parts` of 2 or more, it is called for each `part` from 0
# to parts - 1, on any threads and with one scratch, and after all those with `part` = parts, which gives the result.
SPLIT, WHOLE = integers("part", "parts"), (0, 1)


class Part(msgspec.Struct, frozen=True):  # which takes far less time to define than a dataclass
    """A plan, or one stage of one. Its fields are compiled in, and these are passed at run time."""

    @property
    def inputs(self) -> Signature:
        """What changes from call to call."""
        return ()

    @property
    def settings(self) -> Signature:
        """What follows from an operator's attributes and its inputs' shapes."""
        return ()

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def can_split(self) -> bool:
        return False

    @property
    def arguments(self) -> Signature:
        return (*self.inputs, *self.settings, *SPLIT * self.can_split, *self.outputs, SCRATCH)

    @property
    def has_result(self) -> bool:
        return False

    @property
    def gpu_arguments(self) -> Signature:
        return (*self.arguments[:-1], *[RESULT] * self.has_result, SCRATCH)
