"""torchvision's roi_align."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of, image_of_each_row, joined
from tvm_detops.ops._operator import results_like
from tvm_detops.ops._roi_align import RoiOperator, output_size
from tvm_detops.ops._tensor_checks import Sizes, box_rows, check_image_indices, refuse_gradients
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import INT32, Array, Shape, Tensor, as_array, as_integers, as_real, shape_of
from tvm_detops.spec.limits import MAX_SAMPLES


@dataclass(frozen=True)
class RoiAlign(RoiOperator):
    """`roi_align` with its attributes checked once. Call it with `input` and `boxes`."""

    _INPUTS = ("input", "boxes")
    output_size: int | Sequence[int]
    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = False

    def __post_init__(self) -> None:
        check.fields(
            self, spatial_scale=check.finite, sampling_ratio=check.whole(highest=MAX_SAMPLES), aligned=check.flag
        )
        check.settle(self, output_size=(size := output_size("output_size", self.output_size)))
        self._configure(size, scale=self.spatial_scale, samples=self.sampling_ratio, aligned=self.aligned)

    def output_shapes(self, input: Shape, boxes: Any) -> tuple[Shape, ...]:
        """`boxes` is the shape (K, 5), or a list of shapes (L, 4)."""
        if isinstance(boxes, list | tuple) and all(isinstance(one, list | tuple) for one in boxes):
            count = sum(Sizes().match(f"boxes[{index}]", one, "L", 4)[0] for index, one in enumerate(boxes))
        else:
            count = Sizes().match("boxes", boxes, "K", 5)[0]
        return (self._pooled_shape(input, (count, 4)),)

    def __call__(self, input: Tensor, boxes: Tensor | Sequence[Tensor]) -> Tensor:
        refuse_gradients("roi_align", input=input, boxes=boxes)
        gpu = gpu_of(input=input, boxes=boxes)
        array, is_list = as_array(input, "input"), _is_list_of_images(boxes)
        rois = [as_array(one, "boxes") for one in (boxes if is_list else [boxes])]
        self._check_shapes(array.shape, (sum(one.shape[0] for one in rois if one.ndim == 2), 5))
        features = as_real(array, "input", keeps_float16=True)
        corners, image_of = self._split(gpu, features, rois if is_list else rois[0])
        check_image_indices(image_of, "the image of each of the boxes", len(features))
        return results_like(input, self._pool(gpu, input, features, corners, image_of))

    def _split(self, gpu: Gpu | None, features: Array, boxes: Any) -> tuple[Array, Array]:
        """The corners, and the image of each box."""
        if isinstance(boxes, list):
            arrays = [box_rows(self._read_boxes(features, one)) for one in boxes]
            counts = [Sizes().match(f"boxes[{index}]", one.shape, "L", 4)[0] for index, one in enumerate(arrays)]
            corners = joined(gpu, arrays) if arrays else np.empty((0, 4), features.dtype)
            return corners, image_of_each_row(gpu, np.array(counts, INT32), len(corners))
        rows = box_rows(self._read_boxes(features, boxes), 5)
        if rows.shape[1:] != (5,):
            Sizes().match("boxes", rows.shape, "K", 5)
        return rows[:, 1:].copy(), as_integers(rows[:, 0], "the first column of boxes", INT32, whole_floats=True)


def _is_list_of_images(boxes: Any) -> bool:
    """And not one of rows, each with its image's number."""
    return isinstance(boxes, list | tuple) and not (boxes and shape_of(boxes[0], "boxes[0]") == (5,))


_operator = check.cached(RoiAlign)


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Averaged features [K, C, height, width], in the type of `input`.

    Args:
        input: [N, C, H, W].
        boxes: [K, 5]: image, x1, y1, x2, y2; or a list with an [L, 4] tensor for each image.
        output_size: the number of bins: (height, width), or one for both.
        spatial_scale: multiplies the boxes.
        sampling_ratio: samples along a side of a bin; 0 or negative for about one a pixel.
        aligned: shift the boxes by half a pixel. If not, a box is at least one pixel wide and high.
    """
    return _operator(output_size, spatial_scale, sampling_ratio, aligned)(input, boxes)
