"""Paddle's yolo_box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._effort import dense_parts
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import widened_like
from tvm_detops.runtime.kernel import Choice, Kernel
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import FLOAT32, INT32, Shape, Tensor, as_integers, as_real, like
from tvm_detops.spec.limits import MAX_CELLS, MAX_ELEMENTS, check_limit
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import WHOLE

_KERNELS = [Kernel(name, "anchors", "classes", "height", "width") for name in ("yolo_box", "yolo_box_iou_aware")]


class BoxesAndScores(NamedTuple):
    boxes: Tensor
    scores: Tensor


@dataclass(frozen=True)
class YoloBox(Operator):
    """`yolo_box` with its attributes checked once. Call it with `x` and `img_size`."""

    anchors: Sequence[int]
    class_num: int
    conf_thresh: float
    downsample_ratio: int
    clip_bbox: bool = True
    scale_x_y: float = 1.0
    iou_aware: bool = False
    iou_aware_factor: float = 0.5

    def __post_init__(self) -> None:
        whole, iou_aware = (
            partial(check.integer, lowest=1, highest=MAX_ELEMENTS),
            check.flag("iou_aware", self.iou_aware),
        )
        check.settle(
            self,
            anchors=check.each("anchors", self.anchors, whole),
            class_num=whole("class_num", self.class_num),
            conf_thresh=check.number("conf_thresh", self.conf_thresh),
            downsample_ratio=whole("downsample_ratio", self.downsample_ratio),
            clip_bbox=check.flag("clip_bbox", self.clip_bbox),
            scale_x_y=check.finite("scale_x_y", self.scale_x_y),
            iou_aware=iou_aware,
            iou_aware_factor=check.number("iou_aware_factor", self.iou_aware_factor, *((0, 1) if iou_aware else ())),
        )
        if not self.anchors or len(self.anchors) % 2:
            raise ValueError(f"anchors must be (width, height) pairs in one flat list, not {len(self.anchors)} values")
        sizes = np.array(self.anchors, FLOAT32).reshape(-1, 2)
        scalars = self.conf_thresh, float(self.downsample_ratio), self.scale_x_y, self.iou_aware_factor, self.clip_bbox
        self._settings: tuple[Any, ...]
        self._layouts: Memo[tuple[Shape, Shape], tuple[Shape, Shape, Shape, int]]
        check.settle(self, _settings=(sizes, *scalars), _layouts=Memo())

    def output_shapes(self, x: Shape, img_size: Shape | None = None) -> tuple[Shape, ...]:
        """The shapes of the boxes and of the scores."""
        return self._shapes(check.shape("x", x), None if img_size is None else check.shape("img_size", img_size))

    def __call__(self, x: Tensor, img_size: Tensor) -> BoxesAndScores:
        self._check_if_large(x, img_size)
        head, sizes = as_real(x, "x"), as_integers(img_size, "img_size", INT32)
        key = head.shape, sizes.shape
        if (head is not x or sizes is not img_size) and (gpu := gpu_of(x=x, img_size=img_size)):
            return BoxesAndScores(*(widened_like(x, one).tensor for one in self._launch(*key).run(gpu, head, sizes)[0]))
        layout = self._layouts.get(key) or self._layouts.keep(key, self._layout(*key))
        boxes_shape, scores_shape, dimensions, parts = layout
        boxes, scores = np.empty(boxes_shape, FLOAT32), np.empty(scores_shape, FLOAT32)
        if boxes.size:
            _KERNELS[self.iou_aware].run(dimensions, (head, sizes, *self._settings, *WHOLE, boxes, scores), parts)
        if head is x:
            return BoxesAndScores(boxes, scores)
        return BoxesAndScores(like(x, widened_like(x, boxes)), like(x, widened_like(x, scores)))

    def _layout(self, x: Shape, img_size: Shape) -> tuple[Shape, Shape, Shape, int]:
        # With no threshold every score takes a sigmoid, which costs several times what a zero does.
        plan, effort = KERNELS[_KERNELS[self.iou_aware].name].plan, math.prod(x) * (1 if self.conf_thresh > 0 else 5)
        return *self._shapes(x, img_size), self._sizes(x), dense_parts(plan, effort)

    def _prepare(self, x: Shape, img_size: Shape) -> Launch:
        kernel, (_, shape) = _KERNELS[self.iou_aware].name, self._shapes(x, img_size)
        settings = {one.name: value for one, value in zip(KERNELS[kernel].plan.settings, self._settings, strict=True)}
        return Launch(kernel, dict(zip(("images", "rows", "classes"), shape, strict=True)), False, **settings)

    def _shapes(self, x: Shape, img_size: Shape | None) -> tuple[Shape, Shape]:
        if len(x) != 4:
            raise ValueError(f"x must have the shape (N, C, H, W), not {x}")
        images, channels, height, width = x
        anchors, fields = len(self.anchors) // 2, 5 + self.iou_aware
        if channels != anchors * (fields + self.class_num):
            raise ValueError(
                f"x has the shape {x}, but {anchors} anchors and class_num={self.class_num} need "
                f"{anchors} * ({fields} + {self.class_num}) = {anchors * (fields + self.class_num)} channels"
            )
        if img_size is not None and img_size != (images, 2):
            raise ValueError(f"img_size must have the shape {(images, 2)}, a (height, width) an image, not {img_size}")
        check_limit("the height times the width of x", height * width, MAX_CELLS)
        check_limit("the number of elements in x", math.prod(x), MAX_ELEMENTS)
        rows = anchors * height * width
        return (images, rows, 4), (images, rows, self.class_num)

    def _sizes(self, x: Shape) -> tuple[int, ...]:
        return len(self.anchors) // 2, self.class_num, x[2], x[3]

    def _choice(self, x: Shape, img_size: Shape | None = None) -> Choice:
        self._shapes(x, img_size)
        return _KERNELS[self.iou_aware].choice(self._sizes(x))


_operator = check.cached(YoloBox)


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
    operator = _operator(
        anchors, class_num, conf_thresh, downsample_ratio, clip_bbox, scale_x_y, iou_aware, iou_aware_factor
    )
    return operator(x, img_size)
