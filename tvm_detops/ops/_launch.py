"""A kernel's call for one combination of attributes and shapes, on the CPU or a GPU."""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from tvm_detops.ops._effort import dense_parts, operator_parts
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.gpu.kernel import GpuKernel
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.kernel import Kernel, prepared
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import INT32, Array, Tensor, like
from tvm_detops.spec.limits import MAX_CANDIDATES, MAX_CLASSES, MAX_ELEMENTS, MAX_GPU_ELEMENTS, MAX_IMAGES, check_limit
from tvm_detops.spec.plans.detection import DetectionPlan
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import WHOLE, Scalar

NO_LIMIT = MAX_ELEMENTS
# The settings of `Greedy` that change nothing.
GREEDY_DEFAULTS = {
    "top_k": NO_LIMIT,
    "class_top_k": NO_LIMIT,
    "class_limit": NO_LIMIT,
    "later_score": -math.inf,
    "eta": 1.0,
}

MOST_REUSED, MOST_REUSED_IF_CUT = 1 << 12, 1 << 20  # bytes of outputs; cut ones are copied in any case

kernel_named = cache(Kernel)
_Reused: TypeAlias = tuple[list[Array], Array, tuple[Any, ...]]  # the columns, the counts, and all as arguments


class _Thread(threading.local):
    """A call takes its arrays out until it has copied them, since a signal handler may make another meanwhile."""

    def __init__(self) -> None:
        self.outputs: Memo[str, _Reused] = Memo(capacity=16)


_thread = _Thread()


class Launch:
    """A kernel, with its settings and the sizes of its outputs. If the input `is_empty`, the outputs are zeros."""

    def __init__(self, kernel: str, sizes: Mapping[str, int], is_empty: bool, /, **settings: Any) -> None:
        plan, self._kernel = KERNELS[kernel].plan, kernel_named(kernel)
        self._settings, self._on_gpu = settings_of(kernel, settings), GpuKernel(kernel)
        self._parts = 0  # until the first call
        self._has_result, self._is_padded = plan.has_result, settings.get("padded", False)
        self.shapes = tuple(tuple(sizes[n] if isinstance(n, str) else n for n in one.shape) for one in plan.outputs)
        self._outputs = [(shape, np.dtype(one.dtype)) for shape, one in zip(self.shapes, plan.outputs, strict=True)]
        self.is_empty = is_empty or not all(map(math.prod, self.shapes))
        self._largest = math.prod(shape := max(self.shapes, key=math.prod, default=()))
        check_limit(f"the number of elements in a result of the shape {shape}", self._largest, MAX_ELEMENTS)
        table = plan.table if isinstance(plan, DetectionPlan) else None
        self._is_cut = bool(table and table.packed and not self._is_padded)
        # The operator fills those rows in.
        self._rows_if_empty = sizes["images"] if table and (table.never_empty or table.marks_empty_batch) else 0
        # Copying out of arrays that the kernel already knows costs less than passing it new ones.
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._outputs)
        self._is_reused = (
            bool(table) and not self.is_empty and size <= (MOST_REUSED_IF_CUT if self._is_cut else MOST_REUSED)
        )
        self._layout = f"{kernel}{self.shapes}"  # unlike a tuple, a string keeps its hash

    def run(self, gpu: Gpu | None, *inputs: Any) -> tuple[list[Array], Any]:
        """The outputs, and what the kernel returned. That stays on a GPU, as an array, if the outputs are padded.

        Packed rows that are not padded come cut to their number, as copies that do not hold on to the rest.
        """
        if self._is_reused and not gpu:
            reused = _thread.outputs
            columns, counts, passed = taken = reused.pop(self._layout, None) or self._outputs_to_reuse()
            result = self._kernel.run((), inputs + self._settings + passed, self._parts or self._count_parts(inputs))
            copies, rows = [], result if self._is_cut else None
            for column in columns:
                copies.append(column[:rows].copy())
            copies.append(counts.copy())
            reused[self._layout] = taken
            return copies, result
        outputs, result = self._run_on(gpu, inputs) if gpu else self._run_on_cpu(inputs)
        if self._is_cut:
            outputs[:-1] = [
                column[: self._rows_if_empty if self.is_empty else result].copy() for column in outputs[:-1]
            ]
        return outputs, result

    def _outputs_to_reuse(self) -> _Reused:
        _thread.outputs.make_room()
        outputs = [*starmap(np.empty, self._outputs)]
        return outputs[:-1], outputs[-1], tuple(map(prepared, outputs))

    def _run_on_cpu(self, inputs: Sequence[Any]) -> tuple[list[Array], int]:
        if self.is_empty:
            return [*starmap(np.zeros, self._outputs)], 0
        outputs, parts = [*starmap(np.empty, self._outputs)], self._parts or self._count_parts(inputs)
        return outputs, self._kernel.run((), (*inputs, *self._settings, *outputs), parts)

    def _count_parts(self, inputs: Sequence[Any]) -> int:
        plan, self._parts = KERNELS[self._kernel.name].plan, 1
        if plan.can_split and isinstance(plan, DetectionPlan):
            self._parts = operator_parts(plan, self.shapes[-1][0], inputs[0].nbytes)
        elif plan.can_split:
            self._parts = dense_parts(plan, self._largest)
        return self._parts

    def _run_on(self, gpu: Gpu, inputs: Sequence[Any]) -> tuple[list[Array], Any]:
        if self._largest > MAX_GPU_ELEMENTS:
            check_limit("on a GPU, the number of elements in a result", self._largest, MAX_GPU_ELEMENTS)
        make = gpu.zeros if self.is_empty else gpu.empty
        outputs, results = [*starmap(make, self._outputs)], [make((), INT32)] if self._has_result else []
        if not self.is_empty:
            self._on_gpu.run(gpu, (*inputs, *self._settings, *outputs, *results))
        if not results:
            return outputs, 0
        return outputs, results[0] if self._is_padded else results[0].tolist()


def settings_of(kernel: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Those of the named values that the kernel takes, in its order, and as for one thread."""
    plan = KERNELS[kernel].plan
    return (*(_as_passed(one, values[one.name]) for one in plan.settings), *WHOLE * plan.can_split)


def _as_passed(declared: Any, value: Any) -> Any:
    if not isinstance(declared, Scalar):
        return value
    return float(value) if declared.dtype.startswith("float") else min(int(value), NO_LIMIT)


def total_like(given: Tensor, total: int | GpuArray) -> Tensor:
    return like(given, total if isinstance(total, GpuArray) else np.array(total, INT32))


def batch_size(images: int) -> int:
    """Each image has its results, even if it is empty and so escapes the other limits."""
    check_limit("the number of images", images, MAX_IMAGES)
    return images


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
