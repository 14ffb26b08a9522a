"""ONNX's detection operators, as ONNX Runtime computes them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _launch as plan
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._indices import PaddedIndices
from tvm_detops.ops._launch import Launch, total_like
from tvm_detops.ops._operator import PackedOperator
from tvm_detops.ops._precision import held_boxes, held_scores
from tvm_detops.ops._roi_align import RoiOperator, bins, storage_of
from tvm_detops.ops._tensor_checks import Sizes, box_rows, check_image_indices
from tvm_detops.runtime.tensors import (
    INT32,
    Array,
    Shape,
    Tensor,
    as_float32,
    as_floats,
    as_integers,
    as_real,
    like,
)
from tvm_detops.spec.limits import MAX_BOXES, MAX_SAMPLES, check_limit
from tvm_detops.spec.registry import kernel_in
from tvm_detops.spec.signature import Precision

__all__ = ["NonMaxSuppression", "RoiAlign", "non_max_suppression", "roi_align"]


def _optional_input(inner: check.Check) -> check.Check:
    """A number, or a tensor of one."""
    return check.optional(lambda name, value: inner(name, check.lone(name, value)))


@dataclass(frozen=True)
class NonMaxSuppression(PackedOperator):
    """`non_max_suppression` with its three optional inputs as attributes. Call it with `boxes` and `scores`."""

    max_output_boxes_per_class: int | None = None
    iou_threshold: float | None = None
    score_threshold: float | None = None
    center_point_box: int = 0
    padded: bool = False
    _READERS = (("boxes", as_float32), ("scores", as_real))

    def __post_init__(self) -> None:
        check.fields(
            self,
            max_output_boxes_per_class=_optional_input(check.whole()),
            iou_threshold=_optional_input(check.within(0, 1)),
            score_threshold=_optional_input(check.number),
            center_point_box=check.whole(0, 1),
            padded=check.flag,
        )

    def output_shapes(self, boxes: Shape, scores: Shape) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._shapes(self._prepare(boxes, scores))

    def __call__(self, boxes: Tensor, scores: Tensor) -> Tensor:
        launch, gpu, (corners, values), _ = self._read(boxes, scores)
        (kept, _), total = launch.run(gpu, values, corners)
        return PaddedIndices(like(boxes, kept), total_like(boxes, total)) if self.padded else like(boxes, kept)

    def _key_in_float64(self, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> tuple[Hashable, ...]:
        """ONNX has only float32, so what that holds gets ONNX's answer, and the rest that of float64."""
        (boxes, scores), box_format = arrays, "cxcywh" if self.center_point_box else "xyxy"
        if self.center_point_box:
            as_floats(tensors[0], "boxes", has_sides=True)  # refuses integers whose corners would be rounded
        if held_boxes(boxes, box_format) is not None and held_scores(scores, self.score_threshold) is not None:
            return ()
        return "float64", scores.dtype.name  # scores meet their threshold in their own type

    def _prepare(
        self, boxes: Shape, scores: Shape, precision: Precision = "float32", of_scores: Precision = "float32"
    ) -> Launch:
        sizes = Sizes()
        sizes.match("boxes", boxes, "B", "N", 4)
        images, classes, count = sizes.match("scores", scores, "B", "C", "N")
        check_limit("the number of images times classes", plan.batch_size(images) * classes, MAX_BOXES)
        limit = plan.rows_for_each_image("boxes", count, max(self.max_output_boxes_per_class or 0, 0))
        return Launch(
            kernel_in(precision, "onnx_nms"),
            {"jobs": images * classes, "rows": images * classes * limit},
            False,
            box_format=self.center_point_box,
            lowest_score=check.lowest_score_above(self.score_threshold, of_scores),
            iou_threshold=self.iou_threshold or 0.0,
            top_k=plan.NO_LIMIT,
            limit=limit,
            padded=self.padded,
        )


@dataclass(frozen=True, kw_only=True)
class RoiAlign(RoiOperator):
    """`roi_align` with its attributes checked once. Call it with `X`, `rois` and `batch_indices`."""

    mode: str = "avg"
    output_height: int = 1
    output_width: int = 1
    sampling_ratio: int = 0
    spatial_scale: float = 1.0
    coordinate_transformation_mode: str = "half_pixel"

    def __post_init__(self) -> None:
        check.fields(
            self,
            mode=check.among("avg", "max"),
            output_height=bins,
            output_width=bins,
            sampling_ratio=check.whole(0, MAX_SAMPLES),
            spatial_scale=check.finite,
            coordinate_transformation_mode=check.among("half_pixel", "output_half_pixel"),
        )
        size, aligned = (self.output_height, self.output_width), self.coordinate_transformation_mode == "half_pixel"
        self._configure(
            ("X", "rois"), size, self.mode, scale=self.spatial_scale, samples=self.sampling_ratio, aligned=aligned
        )

    def output_shapes(self, X: Shape, rois: Shape, batch_indices: Shape | None = None) -> tuple[Shape, ...]:
        shapes = self._prepare("float32", X, rois).shapes
        if batch_indices is not None:
            Sizes(R=shapes[0][0]).match("batch_indices", batch_indices, "R")
        return shapes

    def __call__(self, X: Tensor, rois: Tensor, batch_indices: Tensor) -> Tensor:
        self._check_if_large(X, rois, batch_indices)
        gpu = gpu_of(X=X, rois=rois, batch_indices=batch_indices)
        features, image_of = as_real(X, "X", keeps_float16=True), as_integers(batch_indices, "batch_indices", INT32)
        boxes = box_rows(self._read_boxes(features, rois))
        self._launch(storage_of(features), features.shape, boxes.shape)
        if image_of.shape != boxes.shape[:1]:
            raise ValueError(
                f"batch_indices must have the shape {boxes.shape[:1]}, one for each roi, not {image_of.shape}"
            )
        check_image_indices(image_of, "batch_indices", len(features))
        return self._pool(gpu, X, features, boxes, image_of)


_nms, _roi_align = check.cached(NonMaxSuppression), check.cached(RoiAlign)


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int = 0,
    padded: bool = False,
) -> Tensor:
    """int64 rows [K, 3] of (image, class, box), by image, then class, then descending score.

    The three optional inputs are numbers, or tensors of one.

    Args:
        boxes: [B, N, 4], shared by all classes.
        scores: [B, C, N].
        max_output_boxes_per_class: for each image and class. Left out, 0 or negative, it selects nothing.
        iou_threshold: from 0, the default, to 1. A box is dropped if its IoU with a kept box is greater than this.
        score_threshold: if given, a box needs a score greater than this.
        center_point_box: 0 for any two opposite corners (y1, x1, y2, x2); 1 for centre x, centre y, width, height.
        padded: return `(indices, count)`, with as many rows as there could be. Unused rows are zero.
    """
    return _nms(max_output_boxes_per_class, iou_threshold, score_threshold, center_point_box, padded)(boxes, scores)


def roi_align(
    X: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    """Pooled features [R, C, output_height, output_width], in the type of `X`.

    Args:
        X: [N, C, H, W].
        rois: [R, 4]: x1, y1, x2, y2.
        batch_indices: integers [R], the image of each roi.
        mode: "avg", or "max", which takes the largest single weighted pixel of any sample.
        output_height, output_width: the number of bins.
        sampling_ratio: samples along a side of a bin; 0 for about one a pixel.
        spatial_scale: multiplies the rois.
        coordinate_transformation_mode: "half_pixel", or "output_half_pixel", which is how opset 10 acts.
    """
    operator = _roi_align(
        mode, output_height, output_width, sampling_ratio, spatial_scale, coordinate_transformation_mode
    )
    return operator(X, rois, batch_indices)
