"""Paddle's operators that make boxes from a network's deltas: box_coder, yolo_box and generate_proposals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._binding import NO_LIMIT, batch_size, bind, precision_of
from tvm_detops.ops._inputs import Sizes
from tvm_detops.ops._operator import Operand, Operator
from tvm_detops.ops._precision import is_float64, widened_like
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import FLOAT32, Array, Shape, Tensor, as_float32, as_floats, as_real
from tvm_detops.spec.call import Call, Input, Record
from tvm_detops.spec.limits import MAX_ELEMENTS
from tvm_detops.spec.registry import kernel_in

__all__ = [
    "BoxCoder",
    "BoxesAndScores",
    "GenerateProposals",
    "Proposals",
    "YoloBox",
    "box_coder",
    "generate_proposals",
    "yolo_box",
]


def _as_variances(value: Tensor, name: str) -> Array:
    """A list of them is float32 in Paddle, like its other attributes."""
    return as_floats(value, name) if is_float64(value) else as_float32(value, name)


@dataclass(frozen=True)
class BoxCoder(Operator):
    """`box_coder` with its attributes checked once. Call it with `prior_box`, `prior_box_var` and `target_box`."""

    _LIKE = 2
    code_type: Annotated[str, check.among("encode_center_size", "decode_center_size")] = "encode_center_size"
    box_normalized: bool = True
    axis: Annotated[int, check.whole(0, 1)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = Operand.boxes if self.code_type == "encode_center_size" else Operand.scores
        priors, targets = Operand.boxes("prior_box", is_box_list=True), kind("target_box", is_box_list=True)
        check.settle(self, _operands=(priors, Operand("prior_box_var", _as_variances), targets))

    def output_shapes(self, prior_box: Shape, prior_box_var: Shape, target_box: Shape) -> tuple[Shape, ...]:
        return self._result_shapes(prior_box, prior_box_var, target_box)

    def __call__(self, prior_box: Tensor, prior_box_var: Tensor | Sequence[float], target_box: Tensor) -> Tensor:
        if type(prior_box_var) is list and type(prior_box) is type(target_box) is np.ndarray:  # as is usual
            prior_box_var = as_float32(prior_box_var, "prior_box_var")
        return self._run(prior_box, prior_box_var, target_box)

    def _bind(self, priors: Input, variances: Input, targets: Input) -> Call:
        sizes, encodes = Sizes(), self.code_type == "encode_center_size"
        sizes.match("prior_box", priors.shape, "M", 4)
        if variances.shape != (4,):
            sizes.match("prior_box_var, unless it is four numbers,", variances.shape, "M", 4)
        sizes.match("target_box", targets.shape, *("N" if encodes else "MN" if self.axis else "NM"), 4)
        return bind(
            kernel_in(precision_of(priors), "box_encode" if encodes else "box_decode"),
            {"columns": sizes["M"]},
            priors=priors,
            variances=variances.reshaped(variances.size // 4, 4),
            targets=targets,
            pixel_offset=not self.box_normalized,
            prior_of_row=self.axis,
        ).call()


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float],
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """The deltas (dx, dy, dw, dh) of every box from every prior, [N, M, 4], or the boxes that deltas give.

    Args:
        prior_box: [M, 4]: x1, y1, x2, y2.
        prior_box_var: [M, 4], or four numbers for all priors.
        target_box: boxes [N, 4] to encode, or deltas to decode: [N, M, 4], or [M, N, 4] with `axis=1`.
        code_type: "encode_center_size" or "decode_center_size".
        box_normalized: if false, sides are x2 - x1 + 1. Decoding is then half a pixel from undoing encoding.
        axis: which shape the deltas have.
        name: ignored; it keeps Paddle's argument positions.
    """
    return BoxCoder._cached(code_type, box_normalized, axis)(prior_box, prior_box_var, target_box)


class BoxesAndScores(NamedTuple):
    boxes: Tensor
    scores: Tensor


@dataclass(frozen=True)
class YoloBox(Operator):
    """`yolo_box` with its attributes checked once. Call it with `x` and `img_size`."""

    _operands = Operand("x", as_real), Operand.integers("img_size")
    anchors: Annotated[Sequence[int], partial(check.each, check=check.side)]
    class_num: Annotated[int, check.whole(1, MAX_ELEMENTS)]
    conf_thresh: float
    downsample_ratio: check.Side
    clip_bbox: bool = True
    scale_x_y: check.Finite = 1.0
    iou_aware: bool = False
    iou_aware_factor: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.iou_aware:
            check.number("iou_aware_factor", self.iou_aware_factor, 0, 1)
        if not self.anchors or len(self.anchors) % 2:
            raise ValueError(f"anchors must be (width, height) pairs in one flat list, not {len(self.anchors)} values")

    def output_shapes(self, x: Shape, img_size: Shape | None = None) -> tuple[Shape, ...]:
        """The shapes of the boxes and of the scores."""
        return self._result_shapes(x, (*check.shape("x", x)[:1], 2) if img_size is None else img_size)

    def __call__(self, x: Tensor, img_size: Tensor) -> BoxesAndScores:
        return self._run(x, img_size)

    def _convert(self, gpu: Gpu | None, x: Tensor, img_size: Tensor) -> BoxesAndScores:
        arrays = self._read((x, img_size))
        return BoxesAndScores(*(widened_like(x, one) for one in self._runner(gpu, arrays)(*arrays)))

    def _bind(self, head: Input, img_size: Input) -> Call:
        images, channels, height, width = Sizes().match("x", head.shape, "N", "C", "H", "W")
        anchors, fields = len(self.anchors) // 2, 5 + self.iou_aware
        if channels != anchors * (fields + self.class_num):
            raise ValueError(
                f"x has the shape {head.shape}, but {anchors} anchors and class_num={self.class_num} need "
                f"{anchors} * ({fields} + {self.class_num}) = {anchors * (fields + self.class_num)} channels"
            )
        if img_size.shape != (images, 2):
            raise ValueError(
                f"img_size must have the shape {(images, 2)}, a (height, width) an image, not {img_size.shape}"
            )
        return bind(
            "yolo_box_iou_aware" if self.iou_aware else "yolo_box",
            {"rows": anchors * height * width, "classes": self.class_num},
            names={"head": "x"},
            head=head,
            image_sizes=img_size,
            anchor_sizes=np.array(self.anchors, FLOAT32).reshape(-1, 2),
            threshold=self.conf_thresh,
            stride=self.downsample_ratio,
            scale_x_y=self.scale_x_y,
            iou_factor=self.iou_aware_factor,
            clip=self.clip_bbox,
        ).call(BoxesAndScores)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> BoxesAndScores:
    """Decodes one YOLOv3-style head into `boxes` [N, A*H*W, 4] (x1, y1, x2, y2) and `scores` [N, A*H*W, class_num].

    Args:
        x: logits [N, A * (5 + class_num), H, W]; for each anchor tx, ty, tw, th, objectness, then the classes.
        img_size: integers [N, 2], each picture's (height, width). Boxes are in its pixels.
        anchors: A (width, height) pairs of integers in one flat list, in the network's input pixels.
        class_num: the number of classes.
        conf_thresh: an anchor whose confidence is less than this gets a zero box and zero scores.
        downsample_ratio: the head's stride.
        clip_bbox: raise x1 and y1 to 0, and lower x2 and y2 to the picture's size less 1.
        name: ignored; it keeps Paddle's argument positions.
        scale_x_y: how far a centre may move, in cells.
        iou_aware: `x` starts with A channels of IoU logits, which weigh in on the confidence.
        iou_aware_factor: their weight, from 0 to 1.
    """
    anchors = tuple(anchors) if type(anchors) is list else anchors
    operator = YoloBox._cached(
        anchors, class_num, conf_thresh, downsample_ratio, clip_bbox, scale_x_y, iou_aware, iou_aware_factor
    )
    return operator(x, img_size)


class Proposals(NamedTuple):
    rois: Tensor
    probs: Tensor
    num: Tensor | None


@dataclass(frozen=True)
class GenerateProposals(Operator):
    """`generate_proposals` with its attributes checked once. Call it with its five tensors."""

    pre_nms_top_n: int = 6000
    post_nms_top_n: int = 1000
    nms_thresh: check.Finite = 0.5
    min_size: check.Finite = 0.1
    eta: check.Finite = 1.0
    pixel_offset: bool = False
    return_rois_num: bool = False
    padded: bool = False
    _operands = (
        Operand.scores("scores"),
        Operand.scores("bbox_deltas"),
        Operand("img_size"),
        Operand.boxes("anchors"),
        Operand("variances"),
    )

    def output_shapes(
        self, scores: Shape, bbox_deltas: Shape, img_size: Shape, anchors: Shape, variances: Shape
    ) -> tuple[Shape, ...]:
        """Of `rois`, `probs` and `num`, asked for or not. Without `padded`, the number of rows is an upper bound."""
        return replace(self, return_rois_num=True)._result_shapes(scores, bbox_deltas, img_size, anchors, variances)

    def __call__(
        self, scores: Tensor, bbox_deltas: Tensor, img_size: Tensor, anchors: Tensor, variances: Tensor
    ) -> Proposals:
        return self._run(scores, bbox_deltas, img_size, anchors, variances)

    def _bind(self, scores: Input, bbox_deltas: Input, img_size: Input, anchors: Input, variances: Input) -> Call:
        sizes = Sizes()
        images, *axes = sizes.match("scores", scores.shape, "N", "A", "H", "W")
        sizes |= {"4A": 4 * sizes["A"], "HWA": math.prod(axes)}
        sizes.match("bbox_deltas", bbox_deltas.shape, "N", "4A", "H", "W")
        sizes.match("img_size", img_size.shape, "N", 2)
        for name, shape in (("anchors", anchors.shape), ("variances", variances.shape)):
            sizes.match(name, shape, *(["HWA"] if len(shape) == 2 else "HWA"), 4)
        suppresses = check.as_stored(self.nms_thresh) > 0
        top_k = self.pre_nms_top_n if self.pre_nms_top_n > 0 else NO_LIMIT
        limit = self.post_nms_top_n if suppresses and self.post_nms_top_n > 0 else NO_LIMIT
        limit = min(sizes["HWA"], top_k, limit)
        steps, (rois, probs, counts) = bind(
            kernel_in(precision_of(scores), "generate_proposals"),
            {"rows": batch_size(images) * max(limit, 1)},
            is_empty=not limit,
            scores=scores,
            deltas=bbox_deltas,
            priors=anchors.reshaped(sizes["HWA"], 4),
            variances=variances.reshaped(sizes["HWA"], 4),
            image_sizes=img_size,
            top_k=top_k,
            eta=check.as_stored(self.eta) if suppresses else 1.0,
            channels_first=True,
            min_size=max(check.as_stored(self.min_size), 1.0),
            pixel_offset=self.pixel_offset,
            iou_threshold=check.as_stored(self.nms_thresh) if suppresses else math.inf,
            limit=limit,
            padded=self.padded,
        )
        num = counts if steps else np.ones(images, np.int32)
        if not steps:  # each image has its row of zeros
            rois, probs = rois._replace(is_cut=False), probs._replace(is_cut=False)
        return Call(steps, Record(Proposals, (rois, probs, num if self.return_rois_num or self.padded else None)))


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
    *,
    padded: bool = False,
) -> Proposals:
    """A region proposal network's `rois` [D, 4], `probs` [D, 1] and `num` [N], by image, then descending score.

    An image with no box left gets one row of zeros.

    Args:
        scores: [N, A, H, W]. They are passed through, with no sigmoid and no threshold.
        bbox_deltas: [N, 4 * A, H, W]: dx, dy, dw, dh for each anchor.
        img_size: [N, 2]: height, width. Boxes are clipped to it.
        anchors: [H, W, A, 4] or [H * W * A, 4], as from `anchor_generator`.
        variances: likewise. They multiply the deltas.
        pre_nms_top_n: the best scores of an image that are considered; 0 or negative for all.
        post_nms_top_n: the boxes kept for an image; 0 or negative for all.
        nms_thresh: a box is dropped if its IoU with a kept box is greater than this. At 0, none is, whatever the limit.
        min_size: both sides must be at least this, and at least 1.
        eta: if under 1, it multiplies a threshold that is over 0.5 after each kept box.
        pixel_offset: sides are x2 - x1 + 1.
        return_rois_num: if false, `num` is None.
        name: ignored; it keeps Paddle's argument positions.
        padded: return as many rows as there could be, and always `num`. Unused rows are zero.
    """
    operator = GenerateProposals._cached(
        pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset, return_rois_num, padded
    )
    return operator(scores, bbox_deltas, img_size, anchors, variances)
