"""What most operators share: they check each combination of shapes once, and remember the call that it leads to."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_detops.ops._memo import Memo
from tvm_detops.runtime.kernel import Kernel
from tvm_detops.runtime.tensors import INT32, Shape, Tensor, like
from tvm_detops.spec.limits import MAX_CANDIDATES, MAX_CLASSES, MAX_ELEMENTS, check_limit
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import Scalar

NO_LIMIT = MAX_ELEMENTS
# The settings of `Greedy` that change nothing.
GREEDY_DEFAULTS = {
    "top_k": NO_LIMIT,
    "class_top_k": NO_LIMIT,
    "class_limit": NO_LIMIT,
    "later_score": -math.inf,
    "eta": 1.0,
}

kernel_named = cache(Kernel)


class Launch:
    """A kernel, with its settings and the sizes of its outputs. If the input `is_empty`, the outputs are zeros."""

    def __init__(self, kernel: str, sizes: Mapping[str, int], is_empty: bool, **settings: Any) -> None:
        plan, self._kernel = KERNELS[kernel].plan, kernel_named(kernel)
        self._settings = settings_of(kernel, settings)
        self.shapes = tuple(tuple(sizes[n] if isinstance(n, str) else n for n in one.shape) for one in plan.outputs)
        self._outputs = [(shape, np.dtype(one.dtype)) for shape, one in zip(self.shapes, plan.outputs, strict=True)]
        self.is_empty = is_empty or not all(map(math.prod, self.shapes))
        for shape in self.shapes:
            check_limit(f"the number of elements in a result of the shape {shape}", math.prod(shape), MAX_ELEMENTS)

    def run(self, *inputs: Any) -> tuple[list[NDArray[Any]], int]:
        """The outputs, and what the kernel returned."""
        if self.is_empty:
            return [np.zeros(shape, dtype) for shape, dtype in self._outputs], 0
        outputs = [*starmap(np.empty, self._outputs)]
        return outputs, self._kernel.run((), (*inputs, *self._settings, *outputs))


def settings_of(kernel: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Those of the named values that the kernel takes, in its order."""
    return tuple(_as_passed(one, values[one.name]) for one in KERNELS[kernel].plan.settings)


def _as_passed(declared: Any, value: Any) -> Any:
    if not isinstance(declared, Scalar):
        return value
    return float(value) if declared.dtype == "float32" else min(int(value), NO_LIMIT)


class Operator:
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

    def _rows(self, columns: Sequence[NDArray[Any]], total: int) -> Sequence[NDArray[Any]]:
        """Copies, so that a short result does not hold on to memory for the longest."""
        return columns if self.padded else [column[:total].copy() for column in columns]

    def _shapes(self, launch: Launch) -> tuple[Shape, ...]:
        """For an operator that has no counts of its own, and so gains one when padded."""
        return (*launch.shapes[:-1], ()) if self.padded else launch.shapes[:-1]


def total_like(given: Tensor, total: int) -> Tensor:
    return like(given, np.array(total, INT32))


def unless_negative(limit: int) -> int:
    return NO_LIMIT if limit < 0 else limit


def background_column(label: int, classes: int) -> int:
    """As a kernel takes it: the number of classes stands for none."""
    check_limit("the number of classes", classes, MAX_CLASSES)
    return label if 0 <= label < classes else classes


def rows_for_each_image(name: str, candidates: int, *limits: int) -> int:
    """The most detections that one image can have, from the scores called `name`."""
    check_limit(f"the number of {name} for one image", candidates, MAX_CANDIDATES)
    return min(candidates, *limits)
