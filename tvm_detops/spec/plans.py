"""Plans: what a kernel computes, as a short declaration that every back end lowers in its own way.

A record's fields are compiled in. Everything in its `arguments` is passed at run time, in that order.
"""

from dataclasses import dataclass
from typing import TypeAlias

from tvm_detops.spec.signature import SCRATCH, Signature, Tensor, floats, integers

BOX_FORMATS = ("xyxy", "xywh", "cxcywh")  # a kernel takes the position in this list
MAX_HEADS = 6
UNUSED_HEAD_SHAPE = (1, 1, 1, 1)  # too few channels for one anchor, so the kernel reads nothing from it


@dataclass(frozen=True)
class ScoredBoxes:
    """One image's finished boxes, each with one score and, if `labelled`, one class."""

    labelled: bool

    @property
    def arguments(self) -> Signature:
        labels = (Tensor("labels", "int64", ("boxes",)),) if self.labelled else ()
        boxes, scores = Tensor("boxes", "float32", ("boxes", 4)), Tensor("scores", "float32", ("boxes",))
        return (boxes, scores, *labels, *integers("box_format"))


@dataclass(frozen=True)
class YoloHeads:
    """Raw anchor-based heads. `planes` has a row per anchor of each head: width, height, stride and scale_x_y."""

    @property
    def arguments(self) -> Signature:
        heads = [
            Tensor(f"head{slot}", "float32", (f"batch{slot}", f"channels{slot}", f"height{slot}", f"width{slot}"))
            for slot in range(MAX_HEADS)
        ]
        planes = Tensor("planes", "float32", ("planes", 4))
        return (*heads, planes, *integers("classes", "multi_label", "class_agnostic"))


@dataclass(frozen=True)
class Greedy:
    """Hard NMS over the `top_k` best candidates that score at least `lowest_score`. Suppresses on IoU > threshold.

    A rule of `score > t` passes the next float32 above t as `lowest_score`.
    """

    @property
    def arguments(self) -> Signature:
        return (*floats("lowest_score", "iou_threshold"), *integers("top_k"))


@dataclass(frozen=True)
class Indices:
    """The kept boxes' indices, for one image. Suppression stops when the rows are full."""

    @property
    def arguments(self) -> Signature:
        kept, counts = Tensor("kept", "int64", ("rows",), True), Tensor("counts", "int32", (), True)
        return (*integers("padded"), kept, counts)


@dataclass(frozen=True)
class DetectionRows:
    """Box, score, class and anchor of each detection. Suppression stops when an image's rows are full.

    `pictures` has a row for all images or one for each: x and y of padding, then of scale, then of size. It is
    applied if `to_picture` is set.
    """

    @property
    def arguments(self) -> Signature:
        return (
            Tensor("pictures", "float32", ("pictures", 3, 2)),
            *integers("to_picture", "padded"),
            Tensor("kept_boxes", "float32", ("images", "rows", 4), True),
            Tensor("kept_scores", "float32", ("images", "rows"), True),
            Tensor("kept_classes", "int64", ("images", "rows"), True),
            Tensor("kept_indices", "int64", ("images", "rows"), True),
            Tensor("counts", "int32", ("images",), True),
        )


@dataclass(frozen=True)
class DetectionPlan:
    """select, order, decode, suppress, emit. On a CPU the kernel returns the number of rows that it kept."""

    source: ScoredBoxes | YoloHeads
    suppression: Greedy
    output: Indices | DetectionRows

    @property
    def arguments(self) -> Signature:
        return (*self.source.arguments, *self.suppression.arguments, *self.output.arguments, SCRATCH)


@dataclass(frozen=True)
class YoloDecodePlan:
    """Every box and score of one anchor-based head, in the picture's pixels."""

    iou_aware: bool

    @property
    def arguments(self) -> Signature:
        return (
            Tensor("head", "float32", ("images", "channels", "height", "width")),
            Tensor("image_sizes", "int32", ("images", 2)),
            Tensor("anchor_sizes", "float32", ("anchors", 2)),
            *floats("threshold", "stride", "scale_x_y", "iou_factor"),
            *integers("clip"),
            Tensor("boxes", "float32", ("images", "rows", 4), True),
            Tensor("scores", "float32", ("images", "rows", "classes"), True),
            SCRATCH,
        )


@dataclass(frozen=True)
class PriorPlan:
    """The same priors around the centre of each cell, as fractions of the image.

    A row of `recipes` is (size, other size, ratio): the prior has the area size * other size, and that width / height.
    A step of 0 on either axis makes both steps image / grid.
    """

    @property
    def arguments(self) -> Signature:
        return (
            Tensor("recipes", "float32", ("priors", 3)),
            Tensor("variance", "float32", (4,)),
            *floats("image_width", "image_height", "step_x", "step_y", "offset"),
            *integers("clip"),
            Tensor("boxes", "float32", ("height", "width", "priors", 4), True),
            Tensor("variances", "float32", ("height", "width", "priors", 4), True),
            SCRATCH,
        )


DensePlan: TypeAlias = YoloDecodePlan | PriorPlan
Plan: TypeAlias = DetectionPlan | DensePlan
