"""Every box and score of one anchor-based head. An anchor under the threshold gets zeros; NaN is not under it."""

from tvm_detops.kernels.boxes import Box, yolo_centre, yolo_side
from tvm_detops.kernels.dense.blocks import ZeroWhere, stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, cast
from tvm_detops.kernels.real import Real, larger, power, sigmoid, smaller, where
from tvm_detops.spec.plans import YoloDecodePlan


def decode_yolo(plan: YoloDecodePlan, zero_where: ZeroWhere, frame: Frame) -> Expr:
    images, anchors, classes, height, width = map(frame.size, ("images", "anchors", "classes", "height", "width"))
    cells, scalars = height * width, frame.scalars
    head = frame.arrays["head"].reshape(images, frame.size("channels"), cells)
    boxes = frame.arrays["boxes"].reshape(images, anchors, cells, 4)
    scores = frame.arrays["scores"].reshape(images, anchors, cells, classes)
    confidences = frame.scratch("float32", images, anchors, cells)

    def logit(image: Expr, anchor: Expr, cell: Expr, channel: Expr) -> Real:
        iou_channels = anchors if plan.iou_aware else 0
        return Real(head[image, iou_channels + anchor * (classes + 5) + channel, cell])

    with stage("confidences", images, anchors, cells) as (image, anchor, cell):
        confidence = sigmoid(logit(image, anchor, cell, 4))
        if plan.iou_aware:
            factor = Real(scalars["iou_factor"])
            confidence = power(confidence, 1.0 - factor) * power(sigmoid(Real(head[image, anchor, cell])), factor)
        confidences[image, anchor, cell] = confidence.expr

    with stage("boxes", images, anchors, cells) as (image, anchor, cell):
        # Vectors have no integer division. This is exact up to 2 ** 22 cells.
        row = Real(cast(((Real(cell) + 0.5) / Real(width)).expr, "int32"))
        position, grid = (Real(cell) - row * Real(width), row), (Real(width), Real(height))
        picture = [Real(frame.arrays["image_sizes"][image, 1 - axis]) for axis in range(2)]
        centre, size = [], []
        for axis in range(2):
            in_cells = yolo_centre(logit(image, anchor, cell, axis), position[axis], Real(scalars["scale_x_y"]))
            side = yolo_side(logit(image, anchor, cell, 2 + axis), Real(frame.arrays["anchor_sizes"][anchor, axis]))
            centre.append(in_cells * picture[axis] / grid[axis])
            size.append(side * picture[axis] / (Real(scalars["stride"]) * grid[axis]))
        dropped = Real(confidences[image, anchor, cell]) < Real(scalars["threshold"])
        for corner, value in enumerate(Box.around(*centre, *size)):
            clipped = larger(value, 0.0) if corner < 2 else smaller(value, picture[corner - 2] - 1.0)
            boxes[image, anchor, cell, corner] = where(dropped, 0.0, where(scalars["clip"] > 0, clipped, value)).expr

    with stage("scores", images, anchors, cells, classes) as (image, anchor, cell, label):
        confidence = Real(confidences[image, anchor, cell])
        zero_where(
            confidence < Real(scalars["threshold"]),
            scores,
            (image, anchor, cell, label),
            lambda: confidence * sigmoid(logit(image, anchor, cell, label + 5)),
        )
    return 0
