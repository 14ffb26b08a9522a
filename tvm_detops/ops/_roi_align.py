"""What the roi_align operators share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.runtime.gpu.arrays import GpuArray
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import FLOAT16, Array, Shape, Tensor, as_array, as_float32, contiguous, like
from tvm_detops.spec.limits import MAX_CELLS, MAX_SAMPLES, check_limit

bins = check.whole(1, MAX_SAMPLES)


def output_size(name: str, value: Any) -> tuple[int, ...]:
    """One number stands for both sides."""
    return check.each(name, value, bins, 2) if isinstance(check.plain(value), tuple) else (bins(name, value),) * 2


def storage_of(features: Array) -> str:
    return "float16" if features.dtype == FLOAT16 else "float32"


class RoiOperator(Operator):
    _BOX_LISTS = (1,)
    _names: tuple[str, str]  # of the features and of the boxes
    _pooling: str
    _bins: Sequence[int]
    _settings: dict[str, Any]

    def _configure(self, names: tuple[str, str], size: Sequence[int], pooling: str = "avg", **settings: Any) -> None:
        settings["samples"] = max(settings["samples"], 0)
        check.settle(self, _names=names, _pooling=pooling, _bins=size, _settings={"paddle_rounding": False} | settings)

    def _boxes_like(self, features: Array, boxes: Tensor) -> Array:
        """In the features' type. Boxes are not rounded to float16 unless that changes none of them."""
        array = as_array(boxes, self._names[1])
        if array.dtype == features.dtype:
            return contiguous(array, array.dtype)
        array = as_float32(array, self._names[1])
        if features.dtype != FLOAT16:
            return array
        if isinstance(array, GpuArray):
            raise TypeError(f"on a GPU, {self._names[1]} must be float16, as {self._names[0]} is")
        with np.errstate(over="ignore"):
            halves = array.astype(FLOAT16)
        if not np.array_equal(halves, array, equal_nan=True):
            raise TypeError(f"{self._names[1]} must be float16, as {self._names[0]} is, and these would be rounded")
        return halves

    def _pool(self, gpu: Gpu | None, given: Tensor, features: Array, boxes: Array, image_of: Array) -> Tensor:
        launch = self._launch(storage_of(features), features.shape, boxes.shape)
        if features.dtype == FLOAT16 and boxes.size:
            (pooled,), _ = launch.run(gpu, features.view("uint16"), boxes.view("uint16"), image_of)
        else:
            (pooled,), _ = launch.run(gpu, features, boxes, image_of)
        return like(given, pooled.view(features.dtype))

    def _prepare(self, storage: str, features: Shape, boxes: Shape) -> Launch:
        sizes, name = Sizes(), self._names[0]
        _, channels, height, width = sizes.match(name, features, "N", "C", "H", "W")
        check_limit(f"the height times the width of {name}", height * width, MAX_CELLS * 4)
        count, _ = sizes.match(self._names[1], boxes, "R", 4)
        shape = {"boxes": count, "channels": channels, "bin_rows": self._bins[0], "bin_columns": self._bins[1]}
        return Launch(f"roi_align_{self._pooling}_{storage}", shape, not height * width, **self._settings)
