"""Paddle's yolo_box."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind
from tvm_detops.ops._operands import Operand
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import widened_like
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import FLOAT32, INT32, Shape, Tensor, as_real
from tvm_detops.spec.call import Call, Input
from tvm_detops.spec.limits import MAX_ELEMENTS, check_limit


class BoxesAndScores(NamedTuple):
    boxes: Tensor
    scores: Tensor


@dataclass(frozen=True)
class YoloBox(Operator):
    """`yolo_box` with its attributes checked once. Call it with `x` and `img_size`."""

    _operands = Operand("x", as_real), operands.integers("img_size")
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
        return self._result_shapes(x, img_size)

    def __call__(self, x: Tensor, img_size: Tensor) -> BoxesAndScores:
        return self._run(x, img_size)

    def _convert(self, gpu: Gpu | None, x: Tensor, img_size: Tensor) -> BoxesAndScores:
        arrays = self._read((x, img_size))
        return BoxesAndScores(*(widened_like(x, one) for one in self._runner(gpu, arrays)(*arrays)))

    def _bind(self, head: Input, img_size: Input | None) -> Call:
        if len(x := head.shape) != 4:
            raise ValueError(f"x must have the shape (N, C, H, W), not {x}")
        images, channels, height, width = x
        anchors, fields = len(self.anchors) // 2, 5 + self.iou_aware
        if channels != anchors * (fields + self.class_num):
            raise ValueError(
                f"x has the shape {x}, but {anchors} anchors and class_num={self.class_num} need "
                f"{anchors} * ({fields} + {self.class_num}) = {anchors * (fields + self.class_num)} channels"
            )
        if (img_size := img_size or Input(1, (images, 2), INT32)).shape != (images, 2):
            raise ValueError(
                f"img_size must have the shape {(images, 2)}, a (height, width) an image, not {img_size.shape}"
            )
        check_limit("the number of elements in x", head.size, MAX_ELEMENTS)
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
