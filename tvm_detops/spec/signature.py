"""The arguments of a compiled kernel."""

from typing import NamedTuple, TypeAlias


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


def floats(*names: str) -> Signature:
    return tuple(Scalar(name, "float32") for name in names)


def integers(*names: str) -> Signature:
    return tuple(Scalar(name, "int32") for name in names)
