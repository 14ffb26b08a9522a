"""The bases of the operators' classes."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tvm_detops.ops._launch import Launch
from tvm_detops.ops._memo import Memo
from tvm_detops.ops._stored import unwrapped
from tvm_detops.runtime.tensors import Array, Shape, Tensor, shape_of

LARGE = 2**22  # elements; no limit on a tensor's size is lower


class Configured:
    """A frozen dataclass of attributes, which is called with tensors."""

    output_shapes: Any

    def __reduce__(self) -> Any:
        """By the attributes alone, since what a call leaves behind cannot be pickled."""
        names = (field.name for field in dataclasses.fields(self))  # type: ignore[arg-type]
        return _rebuild, (type(self), {name: getattr(self, name) for name in names})

    @cached_property
    def _within_limits(self) -> Memo[Hashable, bool]:
        return Memo()

    def _check_if_large(self, *tensors: Tensor) -> None:
        """Converting a large tensor takes time and memory, so a call that its shapes rule out is refused first."""
        for tensor in tensors:
            if (tensor.size if type(tensor) is np.ndarray else _elements(unwrapped(tensor))) > LARGE:
                break
        else:
            return
        shapes = tuple(None if one is None else shape_of(unwrapped(one), "a tensor") for one in tensors)
        if (0,) not in shapes and shapes not in self._within_limits:  # an empty list has no shape until it is read
            self.output_shapes(*shapes)
            self._within_limits.keep(shapes, True)


def _elements(tensor: Tensor) -> int:
    return int(math.prod(getattr(tensor, "shape", ())))


def _rebuild(kind: type[Configured], attributes: dict[str, Any]) -> Configured:
    return kind(**attributes)


class Operator(Configured):
    """It checks each combination of shapes once, and remembers the launch that it leads to."""

    def _prepare(self, *key: Any) -> Launch:
        """Checks the shapes. The key is those, and whatever else chooses the kernel or sizes its outputs."""
        raise NotImplementedError

    @cached_property
    def _launches(self) -> Memo[Hashable, Launch]:
        return Memo()

    def _launch(self, *key: Hashable) -> Launch:
        return self._launches.get(key) or self._launches.keep(key, self._prepare(*key))


class PackedOperator(Operator):
    """Its results have a row for each detection of the batch, and so a length that depends on the data."""

    padded: bool

    def _rows(self, columns: Sequence[Array], total: Any) -> Sequence[Array]:
        """Copies, so that a short result does not hold on to memory for the longest."""
        return columns if self.padded else [column[:total].copy() for column in columns]

    def _shapes(self, launch: Launch) -> tuple[Shape, ...]:
        """For an operator that has no counts of its own, and so gains one when padded."""
        return (*launch.shapes[:-1], ()) if self.padded else launch.shapes[:-1]
