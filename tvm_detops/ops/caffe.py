"""The layers of Caffe's SSD branch, with its parameter names and defaults."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _priors as priors
from tvm_detops.ops._binding import background_column, batch_size, bind, order_check, unless_negative
from tvm_detops.ops._inputs import Sizes
from tvm_detops.ops._operator import Operand, Operator, as_network_floats
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._priors import FlatPriorOperator, Grid
from tvm_detops.runtime.tensors import Shape, Tensor, as_array
from tvm_detops.spec.call import Call, Input, Record, Total
from tvm_detops.spec.plans.sources import CAFFE_CODE_TYPES

__all__ = ["DetectionOutput", "PaddedRows", "PriorBox", "detection_output", "prior_box"]


@dataclass(frozen=True, kw_only=True)
class PriorBox(FlatPriorOperator):
    """`prior_box` with its attributes checked once. Call it with the feature map and the image, or their shapes."""

    min_size: priors.SomePositives
    max_size: priors.Positives = ()
    aspect_ratio: priors.Positives = ()
    flip: bool = True
    clip: bool = False
    variance: priors.Positives = ()
    img_size: check.Side | None = None
    img_h: check.Side | None = None
    img_w: check.Side | None = None
    step: check.Positive | None = None
    step_h: check.Positive | None = None
    step_w: check.Positive | None = None
    offset: check.Finite = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_max_sizes(self, "min_size", "max_size")
        if len(self.variance) not in (0, 1, 4):
            raise ValueError(f"variance must have 0, 1 or 4 values, not {len(self.variance)}")
        check.settle(self, _image=self._pair("img_size", "img_h", "img_w"))
        step_y, step_x = self._pair("step", "step_h", "step_w")
        least, most = map(priors.whole_pixels, (self.min_size, self.max_size))
        variance = self.variance if len(self.variance) == 4 else tuple(self.variance or [0.1]) * 4
        recipes = priors.ssd_recipes(least, most, self.aspect_ratio, self.flip)
        self._configure("prior_box", recipes, variance, Grid(step_x, step_y, self.offset, self.clip))

    def _pair(self, both: str, height: str, width: str) -> Any:
        """The height and width that one attribute or the other two give, or zeros."""
        common, pair = getattr(self, both), (getattr(self, height), getattr(self, width))
        if common and any(pair):
            raise ValueError(f"give either {both}, or {height} and {width}, but not both")
        if any(pair) and not all(pair):
            raise ValueError(f"{height} and {width} must be given together")
        return (common, common) if common else pair if all(pair) else (0, 0)


def prior_box(
    feature: Tensor | Shape,
    image: Tensor | Shape,
    *,
    min_size: Sequence[float],
    max_size: Sequence[float] = (),
    aspect_ratio: Sequence[float] = (),
    flip: bool = True,
    clip: bool = False,
    variance: Sequence[float] = (),
    img_size: int | None = None,
    img_h: int | None = None,
    img_w: int | None = None,
    step: float | None = None,
    step_h: float | None = None,
    step_w: float | None = None,
    offset: float = 0.5,
) -> Tensor:
    """SSD priors [1, 2, 4 * H * W * P]: corners as fractions of the image, then variances.

    Args:
        feature: the feature map [N, C, H, W], or its shape, or (H, W).
        image: the network's input, given likewise.
        min_size: in pixels, cut to whole ones. Each gives a square, its max square, and a prior for every other ratio.
        max_size: none, or a greater one for each min size. Each adds a square of side sqrt(min * max).
        aspect_ratio: width / height. 1 always comes first, and repeats are dropped.
        flip: add each ratio's inverse after it.
        clip: clamp the corners to [0, 1].
        variance: four, one for all four, or none for 0.1.
        img_size, img_h, img_w: the first or the other two replace the size of `image`.
        step, step_h, step_w: the first or the other two give a cell's size, which else is image / feature map.
        offset: where the centre lies in a cell; 0.5 is its middle.
    """
    sizes = img_size, img_h, img_w, step, step_h, step_w
    return PriorBox._cached(min_size, max_size, aspect_ratio, flip, clip, variance, *sizes, offset)(feature, image)


LOWEST_FLOAT32 = float(np.finfo(np.float32).min)


class PaddedRows(NamedTuple):
    detections: Tensor
    count: Tensor  # int32 []


def _refuse_rounded_priors(priors: Tensor, name: str) -> None:
    refuse_rounding(as_array(priors, name)[0, 0], name)


@dataclass(frozen=True, kw_only=True)
class DetectionOutput(Operator):
    """`detection_output` with its attributes checked once. Call it with `loc`, `conf` and `priors`."""

    num_classes: check.PositiveCount
    share_location: bool = True
    background_label_id: int = 0
    code_type: Annotated[str, check.lower_case, check.among(*CAFFE_CODE_TYPES)] = "corner"  # a prototxt has capitals
    variance_encoded_in_target: bool = False
    nms_threshold: Annotated[float, check.within(0)] = 0.3
    eta: Annotated[float, check.within(0, 1), check.positive] = 1.0
    top_k: int = -1
    keep_top_k: int = -1
    confidence_threshold: float = LOWEST_FLOAT32
    padded: bool = False
    _operands = (
        Operand("loc", as_network_floats),
        Operand("conf", as_network_floats),
        Operand("priors", as_network_floats, check_rounding=_refuse_rounded_priors),
    )

    def output_shapes(self, loc: Shape, conf: Shape, priors: Shape) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._result_shapes(loc, conf, priors)

    def __call__(self, loc: Tensor, conf: Tensor, priors: Tensor) -> Tensor:
        return self._run(loc, conf, priors)

    def _bind(self, loc: Input, conf: Input, boxes: Input) -> Call:
        sizes, priors, sets = Sizes(), boxes.shape, 1 if self.share_location else self.num_classes
        planes = 1 if self.variance_encoded_in_target and priors[1:2] == (1,) else 2
        count, rest = divmod(sizes.match("priors", priors[:3] if priors[3:] == (1,) else priors, 1, planes, "4P")[2], 4)
        if rest:
            raise ValueError(f"priors must have four values for each prior, not the shape {priors}")
        for name, shape, each in (("loc", loc.shape, 4 * sets), ("conf", conf.shape, self.num_classes)):
            flat = (shape[0], math.prod(shape[1:])) if len(shape) > 2 else shape
            sizes.match(f"{name}, for {count} priors and num_classes={self.num_classes},", flat, "N", count * each)
        top_k, limit = unless_negative(self.top_k), unless_negative(self.keep_top_k)
        limit = min(count * self.num_classes, limit, top_k * self.num_classes)
        images = batch_size(sizes["N"])
        steps, (rows, _) = bind(
            "detection_output",
            {"rows": images * max(limit, 1)},
            is_empty=not limit,
            names={"scores": "conf values"},
            scores=conf.reshaped(images, count, self.num_classes),
            deltas=loc.reshaped(images, count, sets, 4),
            priors=boxes.reshaped(planes, count, 4),
            class_top_k=top_k,
            eta=self.eta,
            background=background_column(self.background_label_id, self.num_classes),
            first_label=0,
            code_type=CAFFE_CODE_TYPES.index(self.code_type),
            has_variances=not self.variance_encoded_in_target,
            lowest_score=check.lowest_score_above(self.confidence_threshold),
            iou_threshold=self.nms_threshold,
            limit=limit,
            padded=self.padded,
        )
        results: tuple[Any, Any] = rows, Total()
        if not steps:  # each image has its row of -1
            results = np.full((images, 7), -1, np.float32), np.array(images, np.int32)
            results[0][:, 0] = range(images)
        if self.code_type != "corner":
            steps = *order_check(boxes.reshaped(count, 4), "priors", not self.padded, strict=True), *steps
        return Call(steps, Record(PaddedRows, results) if self.padded else results[0])


def detection_output(
    loc: Tensor,
    conf: Tensor,
    priors: Tensor,
    *,
    num_classes: int,
    share_location: bool = True,
    background_label_id: int = 0,
    code_type: str = "corner",
    variance_encoded_in_target: bool = False,
    nms_threshold: float = 0.3,
    eta: float = 1.0,
    top_k: int = -1,
    keep_top_k: int = -1,
    confidence_threshold: float = LOWEST_FLOAT32,
    padded: bool = False,
) -> Tensor:
    """SSD's detections [D, 7]: image, label, score, x1, y1, x2, y2, by image, then label, then descending score.

    If the whole batch has none, there is a row (image, -1, ..., -1) for each image.

    Args:
        loc: deltas [N, P * 4], or [N, P * num_classes * 4] without `share_location`.
        conf: finished scores [N, P * num_classes].
        priors: [1, 2, 4 * P], from `prior_box`.
        num_classes: with the background.
        share_location: all classes have the same box.
        background_label_id: a class to leave out; -1 for none.
        code_type: "corner", "center_size" (as in the published models) or "corner_size".
        variance_encoded_in_target: do not multiply the deltas by the priors' variances.
        nms_threshold: a box is dropped if its IoU with a kept box of its class is greater than this.
        eta: after each kept box, a threshold over 0.5 is multiplied by this.
        top_k: the best candidates of each class that reach suppression; -1 for all.
        keep_top_k: the best detections of each image; -1 for all.
        confidence_threshold: a candidate needs a score greater than this.
        padded: return `(detections, count)`, with as many rows as there could be. Unused rows are zero.
    """
    coding = num_classes, share_location, background_label_id, code_type, variance_encoded_in_target
    return DetectionOutput._cached(*coding, nms_threshold, eta, top_k, keep_top_k, confidence_threshold, padded)(
        loc, conf, priors
    )
