"""The pipeline for anchor-based YOLO."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._memo import Memo
from tvm_detops.pipelines._geometry import Geometry, pair, picture_table
from tvm_detops.pipelines._outputs import Outputs, thread_outputs
from tvm_detops.pipelines._yolo_shapes import check_head_shapes
from tvm_detops.runtime.kernel import Choice, Kernel, prepared
from tvm_detops.runtime.tensors import FLOAT32, Shape, Tensor, as_real
from tvm_detops.spec.limits import MAX_BOXES, MAX_CANDIDATES, MAX_CELLS, MAX_ELEMENTS, check_limit
from tvm_detops.spec.plans import MAX_HEADS, UNUSED_HEAD_SHAPE
from tvm_detops.spec.variants import Variant, exact

_AXES = ("channels", "height", "width")
_KERNEL = Kernel("yolo_pipeline", "classes", *(f"{axis}{slot}" for slot in range(MAX_HEADS) for axis in _AXES))
_HEAD_NAMES = tuple(f"head {slot}" for slot in range(MAX_HEADS))
_shape_of = attrgetter("shape")
_positive_integer = partial(check.integer, lowest=1, highest=MAX_ELEMENTS)


@dataclass(frozen=True)
class YoloHead:
    """One head: its stride, and its anchors as (width, height) pairs, both in the network's input pixels."""

    stride: int
    anchors: Sequence[Sequence[float]]
    scale_x_y: float = 1.0

    def __post_init__(self) -> None:
        anchors = check.each("anchors", self.anchors, lambda _, anchor: anchor)
        if not any(isinstance(anchor, tuple) for anchor in anchors):  # one flat list, as Darknet writes them
            anchors = tuple(anchors[start : start + 2] for start in range(0, len(anchors), 2))
        check.settle(
            self,
            stride=_positive_integer("stride", self.stride),
            anchors=check.each("anchors", anchors, pair),
            scale_x_y=check.positive("scale_x_y", self.scale_x_y),
        )
        if not anchors:
            raise ValueError("anchors must not be empty")


class _Layout(NamedTuple):
    """What follows from the heads' shapes."""

    sizes: tuple[int, ...]
    output_size: tuple[int, int]  # images, rows
    is_empty: bool


@dataclass(frozen=True, kw_only=True)
class YoloPipeline:
    """Raw heads [N, A * (5 + classes), H, W] to detections. A score is sigmoid(objectness) * sigmoid(class).

    Attributes:
        heads: one to six, in the order in which the call gives them.
        num_classes: may be left out if `class_names` is given.
        class_names: for printing and drawing.
        input_size: the network's usual (width, height), for `--pipeline` builds. Other sizes run too.
        resize: "letterbox" or "stretch": how `detops detect` takes a picture to have been fitted to the input.
        score_threshold: a candidate needs a score greater than this.
        iou_threshold: a box is dropped if its IoU with a kept box is greater than this.
        max_detections: for each image; None for no limit.
        multi_label: every passing class of an anchor is a candidate, and not only its best.
        class_agnostic: boxes suppress each other whatever their classes.
        pre_nms_top_k: only this many of an image's best candidates reach suppression; None for all.
        padded: return one `PaddedDetections` for the batch, and not a list of `Detections`.
    """

    heads: Sequence[YoloHead]
    num_classes: int | None = None
    class_names: Sequence[str] | None = field(default=None, repr=False)
    input_size: Sequence[int] | None = None
    resize: str = "letterbox"
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    max_detections: int | None = 300
    multi_label: bool = False
    class_agnostic: bool = False
    pre_nms_top_k: int | None = None
    padded: bool = False

    def __post_init__(self) -> None:
        limit, top_k, size = self.max_detections, self.pre_nms_top_k, self.input_size
        check.settle(
            self,
            heads=check.each("heads", self.heads, partial(_instance, YoloHead)),
            input_size=None if size is None else check.each("input_size", size, _positive_integer, length=2),
            resize=check.one_of("resize", self.resize, ("letterbox", "stretch")),
            score_threshold=check.number("score_threshold", self.score_threshold, 0, 1),
            iou_threshold=check.number("iou_threshold", self.iou_threshold, 0, 1),
            max_detections=None if limit is None else check.integer("max_detections", limit),
            multi_label=check.flag("multi_label", self.multi_label),
            class_agnostic=check.flag("class_agnostic", self.class_agnostic),
            pre_nms_top_k=None if top_k is None else check.integer("pre_nms_top_k", top_k),
            padded=check.flag("padded", self.padded),
        )
        if not 1 <= len(self.heads) <= MAX_HEADS:
            raise ValueError(f"heads must have 1 to {MAX_HEADS} entries, not {len(self.heads)}")
        self._settle_classes()
        planes = [(*anchor, head.stride, head.scale_x_y) for head in self.heads for anchor in head.anchors]
        source = np.array(planes, FLOAT32), self._classes, self.multi_label, self.class_agnostic
        most = MAX_CANDIDATES if self.pre_nms_top_k is None else min(self.pre_nms_top_k, MAX_CANDIDATES)
        self._settings: tuple[Any, ...]
        self._layouts: Memo[tuple[Shape, ...], _Layout]
        settings = (
            *source,
            check.lowest_score_above(self.score_threshold),
            self.iou_threshold,
            most,
            MAX_BOXES,
            self.padded,
        )
        check.settle(self, _settings=settings, _layouts=Memo())

    def _settle_classes(self) -> None:
        names = self.class_names
        names = None if names is None else check.each("class_names", names, partial(_instance, str))
        if self.num_classes is None and not names:
            raise ValueError("num_classes or class_names must be given")
        count = _positive_integer("num_classes", len(names or ()) if self.num_classes is None else self.num_classes)
        if names is not None and len(names) != count:
            raise ValueError(f"class_names has {len(names)} names, but num_classes is {count}")
        self._classes: int
        check.settle(self, num_classes=count, class_names=names, _classes=count)

    def output_shapes(self, *heads: Shape) -> tuple[Shape, ...]:
        """The shapes of boxes, scores, classes and indices: upper bounds for one image.

        With `padded` they are exact and for the whole batch, and the shape of the counts follows.
        """
        _, (images, rows), _ = self._layout(tuple(check.shape(f"head {i}", shape) for i, shape in enumerate(heads)))
        if self.padded:
            return (images, rows, 4), *[(images, rows)] * 3, (images,)
        return (rows, 4), *[(rows,)] * 3

    def __call__(self, *heads: Tensor, geometry: Geometry | Sequence[Geometry] | None = None) -> Any:
        """A list with one `Detections` for each image or, with `padded`, one `PaddedDetections`.

        Boxes are in the network's input pixels, unclipped. Given a `geometry` for all images or a list of one for
        each, they are in the picture's pixels, clipped to it.
        """
        if len(heads) != len(self.heads):
            raise ValueError(f"the pipeline takes {len(self.heads)} heads, each as an argument, not {len(heads)}")
        arrays = [*map(as_real, heads, _HEAD_NAMES)]
        shapes = tuple(map(_shape_of, arrays))
        sizes, output_size, is_empty = self._layouts.get(shapes) or self._layout(shapes)
        unused_heads, no_mapping = _placeholders(len(heads))
        mapping = no_mapping if geometry is None else (picture_table(geometry, output_size[0]), 1)
        if is_empty:
            outputs = Outputs(*output_size)
        else:
            outputs = thread_outputs(output_size)
            _KERNEL.run(sizes, (*arrays, *unused_heads, *mapping, *self._settings, *outputs.arguments))
        if self.padded:
            return outputs.padded_like(heads[0])
        return outputs.cut() if arrays[0] is heads[0] else outputs.cut_like(heads[0])

    def _layout(self, shapes: tuple[Shape, ...]) -> _Layout:
        anchor_counts = [len(head.anchors) for head in self.heads]
        check_head_shapes(shapes, anchor_counts, [head.stride for head in self.heads], self._classes)
        for name, shape in zip(_HEAD_NAMES, shapes, strict=False):
            check_limit(f"the number of elements in {name}", math.prod(shape), MAX_ELEMENTS)
            check_limit(f"the height times the width of {name}", shape[2] * shape[3], MAX_CELLS)
        anchors = sum(count * shape[2] * shape[3] for count, shape in zip(anchor_counts, shapes, strict=True))
        candidates, images = anchors * (self._classes if self.multi_label else 1), shapes[0][0]
        check_limit("the number of scores in one image's heads", anchors * self._classes, MAX_ELEMENTS)
        check_limit("the number of candidates in one image's heads", candidates, MAX_CANDIDATES)
        rows = candidates if self.max_detections is None else self.max_detections
        rows = rows if self.padded else min(rows, candidates)
        check_limit("the number of detections that max_detections allows", rows, MAX_BOXES)
        check_limit("the batch size times max_detections", images * rows, MAX_ELEMENTS // 4)
        slots = (*shapes, *[UNUSED_HEAD_SHAPE] * (MAX_HEADS - len(shapes)))
        sizes = (self._classes, *(size for shape in slots for size in shape[1:]))
        return self._layouts.keep(shapes, _Layout(sizes, (images, rows), not (rows and all(map(math.prod, shapes)))))

    def _choice(self, *heads: Shape) -> Choice:
        return _KERNEL.choice(self._layout(heads or self._usual_shapes()).sizes)

    def _usual_shapes(self) -> tuple[Shape, ...]:
        if self.input_size is None:
            raise ValueError("input_size is not given, so the model's shapes are not known")
        width, height = self.input_size
        return tuple(
            (1, len(head.anchors) * (5 + self._classes), -(-height // head.stride), -(-width // head.stride))
            for head in self.heads
        )

    def _variant(self) -> Variant:
        """The variant with this model's shapes compiled in."""
        kernel, sizes = self._choice()
        grids = (f"{shape[1]}x{shape[2]}x{shape[3]}" for shape in self._usual_shapes())
        return exact(kernel, "_".join([f"c{self._classes}", *grids]), **sizes)

    def _geometry(self, picture_size: Sequence[int], shapes: Sequence[Shape]) -> Geometry:
        """For a picture that was fitted, as `resize` says, to the input that gave heads of these shapes."""
        self._layout(tuple(shapes))
        input_size = self.input_size
        if input_size is None or [shape[1:] for shape in shapes] != [shape[1:] for shape in self._usual_shapes()]:
            stride, shape = min(zip((head.stride for head in self.heads), shapes, strict=True))
            input_size = shape[3] * stride, shape[2] * stride
        return (Geometry.letterbox if self.resize == "letterbox" else Geometry.stretch)(picture_size, input_size)


def _instance(kind: type, name: str, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")
    return value


@cache
def _placeholders(heads: int) -> tuple[list[Any], Any]:
    """Arguments for the head slots that are not used, and for no geometry."""
    unused_head, no_pictures = (prepared(np.ones(shape, FLOAT32)) for shape in (UNUSED_HEAD_SHAPE, (1, 3, 2)))
    return [unused_head] * (MAX_HEADS - heads), (no_pictures, 0)
