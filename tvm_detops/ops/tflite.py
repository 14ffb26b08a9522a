"""TFLite's detection operator, TFLite_Detection_PostProcess."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._binding import bind_postprocess
from tvm_detops.ops._inputs import Sizes, in_storage, unwrapped
from tvm_detops.ops._operator import Operand, Operator
from tvm_detops.ops._precision import refuse_rounded_centres
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.call import Call, Input, Within
from tvm_detops.spec.registry import kernel_in

__all__ = ["DetectionPostprocess", "Postprocessed", "detection_postprocess"]

_float32_or_quantized = partial(in_storage, keeps_float16=False)


class Postprocessed(NamedTuple):
    boxes: Tensor
    classes: Tensor
    scores: Tensor
    count: Tensor


@dataclass(frozen=True, kw_only=True)
class DetectionPostprocess(Operator):
    """`detection_postprocess` with its options checked once. Call it with its three tensors."""

    _operands = (
        Operand("box_encodings", _float32_or_quantized),
        Operand("class_predictions", _float32_or_quantized),
        Operand("anchors", _float32_or_quantized, check_rounding=refuse_rounded_centres),
    )
    num_classes: check.PositiveCount
    max_detections: check.Count
    nms_score_threshold: float
    nms_iou_threshold: Annotated[float, check.within(0, 1), check.positive]
    y_scale: check.Positive
    x_scale: check.Positive
    h_scale: check.Positive
    w_scale: check.Positive
    use_regular_nms: bool = False
    max_classes_per_detection: check.PositiveCount = 1
    detections_per_class: int = 100
    _output_quantized: bool = field(default=False, compare=False)
    _support_output_type_float_in_quantized_op: bool = field(default=False, compare=False)
    _output_types: object = field(default=None, compare=False)
    _output_shapes: object = field(default=None, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.use_regular_nms:
            check.integer("detections_per_class", self.detections_per_class, 1)

    def output_shapes(self, box_encodings: Shape, class_predictions: Shape, anchors: Shape) -> tuple[Shape, ...]:
        return self._result_shapes(box_encodings, class_predictions, anchors)

    def __call__(self, box_encodings: Tensor, class_predictions: Tensor, anchors: Tensor) -> Postprocessed:
        return self._run(box_encodings, class_predictions, anchors)

    def _check_values(self, deltas: Any, scores: Any, anchors: Any) -> None:
        sides, zero = unwrapped(anchors), getattr(anchors, "zero_point", 0)
        if type(sides) is np.ndarray and (wrong := (sides[:, 2:] < zero).nonzero()[0]).size:
            raise ValueError(f"anchors must not have a negative height or width, but row {wrong[0]} has")

    def _bind(self, deltas: Input, scores: Input, anchors: Input) -> Call:
        for name, tensor in zip(self._names, (deltas, scores, anchors), strict=True):
            if tensor.storage == "q16":
                raise TypeError(f"{name} must be float32, or quantised to 8 bits")
        sizes = Sizes()
        if sizes.match("box_encodings", deltas.shape, 1, "N", "L")[2] < 4:
            raise ValueError(f"box_encodings must have at least four columns, not the shape {deltas.shape}")
        sizes.match("class_predictions", scores.shape, 1, "N", "C")
        sizes.match("anchors", anchors.shape, "N", 4)
        if (backgrounds := sizes["C"] - self.num_classes) not in (0, 1):
            raise ValueError(
                f"class_predictions must have num_classes = {self.num_classes} columns, or one more for the "
                f"background, not {sizes['C']}"
            )
        stem = "tflite_postprocess_regular" if self.use_regular_nms else "tflite_postprocess_fast"
        call = bind_postprocess(
            kernel_in(scores.storage, stem),
            self.max_detections * self.max_classes_per_detection,
            (self.y_scale, self.x_scale, self.h_scale, self.w_scale),
            self.detections_per_class,
            names={"scores": "class_predictions", "deltas": "box_encodings"},
            scores=scores,
            deltas=deltas,
            priors=anchors,
            background=0 if backgrounds else sizes["C"],
            first_label=-backgrounds,
            lowest_score=self.nms_score_threshold,
            iou_threshold=self.nms_iou_threshold,
            limit=self.max_detections,
            rows_each=self.max_classes_per_detection,
            labels_each=min(self.max_classes_per_detection, self.num_classes),
            counted_each=1,
        ).call(Postprocessed)
        # Centres are nearly never negative either, and all the values are quicker to test than two columns.
        lowest, highest = (-anchors.sign_bit, 255 - anchors.sign_bit) if anchors.scale else (-np.inf, np.inf)
        may_be_negative = anchors.size and anchors.zero_point > lowest
        return call._replace(conditions=(Within(anchors.slot, anchors.zero_point, highest),) if may_be_negative else ())


def detection_postprocess(
    box_encodings: Tensor,
    class_predictions: Tensor,
    anchors: Tensor,
    *,
    num_classes: int,
    max_detections: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    use_regular_nms: bool = False,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    _output_quantized: bool = False,
    _support_output_type_float_in_quantized_op: bool = False,
    _output_types: object = None,
    _output_shapes: object = None,
) -> Postprocessed:
    """SSD's `boxes` [1, M, 4] (y1, x1, y2, x2), `classes` [1, M], `scores` [1, M] and `count` [1], all float32.

    M is `max_detections * max_classes_per_detection`. Unused rows are zero.
    Each input is float32, or an 8-bit `Quantized`.

    Args:
        box_encodings: [1, N, 4 or more]: dy, dx, dh, dw.
        class_predictions: finished scores [1, N, num_classes], or with a first column for the background.
        anchors: [N, 4]: centre y, centre x, height, width.
        num_classes: without the background. Classes count from 0.
        max_detections: the most that `count` can be.
        nms_score_threshold: a candidate needs at least this score.
        nms_iou_threshold: over 0, and at most 1. A box is dropped if its IoU with a kept box is greater than this.
        y_scale, x_scale, h_scale, w_scale: divide the deltas.
        use_regular_nms: suppress within each class. In fast mode an anchor has its best score, and suppresses any.
        max_classes_per_detection: in fast mode, each kept anchor takes this many rows, for its best classes.
        detections_per_class: in regular mode.
        _output_quantized, _support_output_type_float_in_quantized_op, _output_types, _output_shapes: ignored, as in
            TFLite. They are meant for the converter, which leaves them among a model's options.
    """
    operator = DetectionPostprocess._cached(
        num_classes,
        max_detections,
        nms_score_threshold,
        nms_iou_threshold,
        y_scale,
        x_scale,
        h_scale,
        w_scale,
        use_regular_nms,
        max_classes_per_detection,
        detections_per_class,
    )
    return operator(box_encodings, class_predictions, anchors)
