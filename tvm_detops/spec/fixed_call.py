"""A pipeline's call on one image's heads of fixed shapes and types, as data from which a C header can be written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Head(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class FixedPriors(NamedTuple):
    """SSD's. A scale of 0 stands for float32."""

    generate: Callable[[], Any] | None  # runs a kernel; None if they are the last head
    scale: float = 0.0
    zero_point: int = 0
    sign_bit: int = 0


class FixedCall(NamedTuple):
    kernel: str
    storage: str
    heads: Sequence[Head]
    slots: int  # how many of the heads are the kernel's tensors, and not its priors
    settings: Mapping[str, Any]  # each of the plan's: a number or a NumPy array
    priors: FixedPriors | None
    rows: int
    classes: int
    class_names: Sequence[str] | None
    input_size: Sequence[int] | None
    resize: str
