"""What the roi_align operators share."""

from collections.abc import Sequence
from typing import Any

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import widened_like
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import (
    FLOAT16,
    FLOAT32,
    Array,
    Shape,
    Tensor,
    as_array,
    as_float32,
    contiguous,
    is_torch,
    like,
)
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

    def _read_boxes(self, features: Array, boxes: Tensor) -> Array:
        """In float32, unless both they and the features are float16."""
        array = as_array(boxes, self._names[1])
        return contiguous(array, array.dtype) if array.dtype == features.dtype else as_float32(array, self._names[1])

    def _pool(self, gpu: Gpu | None, given: Tensor, features: Array, boxes: Array, image_of: Array) -> Tensor:
        """As under torch's autocast, float32 boxes widen float16 features, and the result is float16 again."""
        if is_mixed := features.dtype != boxes.dtype:
            features = contiguous(features, FLOAT32)
        launch = self._launch(storage_of(features), features.shape, boxes.shape)
        if features.dtype == FLOAT16 and boxes.size:
            (pooled,), _ = launch.run(gpu, features.view("uint16"), boxes.view("uint16"), image_of)
        else:
            (pooled,), _ = launch.run(gpu, features, boxes, image_of)
        pooled = contiguous(pooled, FLOAT16) if is_mixed else pooled.view(features.dtype)
        if features is given:
            return like(given, pooled)
        if is_torch(given) and given.is_floating_point():  # which may be bfloat16
            return like(given, pooled).to(given.dtype)
        return like(given, widened_like(given, pooled))

    def _prepare(self, storage: str, features: Shape, boxes: Shape) -> Launch:
        sizes, name = Sizes(), self._names[0]
        _, channels, height, width = sizes.match(name, features, "N", "C", "H", "W")
        check_limit(f"the height times the width of {name}", height * width, MAX_CELLS * 4)
        count, _ = sizes.match(self._names[1], boxes, "R", 4)
        shape = {"boxes": count, "channels": channels, "bin_rows": self._bins[0], "bin_columns": self._bins[1]}
        return Launch(f"roi_align_{self._pooling}_{storage}", shape, not height * width, **self._settings)
