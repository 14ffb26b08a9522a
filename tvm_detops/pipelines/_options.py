"""The options that every family of pipelines has."""

from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._operator import Configured
from tvm_detops.pipelines._names import class_names, numbers_as_names
from tvm_detops.runtime.suggestions import suggestion
from tvm_detops.spec.limits import MAX_CLASSES

width_and_height = check.one_or_two(check.side)
Resize: TypeAlias = Annotated[str, check.among("letterbox", "letterbox_top_left", "stretch")]


def _scale_and_zero_point(name: str, value: Any) -> tuple[float, int]:
    keys = ("scale", "zero_point")
    if isinstance(value, Mapping):
        for key in value:
            if key not in keys:
                raise ValueError(f"{name} has the unknown key {key!r}; {suggestion(str(key), keys)}")
        if missing := [key for key in keys if key not in value]:
            raise ValueError(f"{name} lacks the key {missing[0]!r}")
        value = [value[key] for key in keys]
    scale, zero_point = check.each(name, value, lambda _, item: item, length=2)
    return check.positive(f"{name}.scale", scale), check.integer(f"{name}.zero_point", zero_point, -128, 255)


@dataclass(frozen=True, kw_only=True)
class Options(Configured):
    """
    Attributes:
        num_classes: may be left out if `class_names` is given.
        class_names: a list, a dict by class number, a label file, "coco" (80) or "coco90" (TensorFlow's 90).
        input_size: the network's usual (width, height). Heads that show their grids may have any other.
        resize: "letterbox", "letterbox_top_left" or "stretch": how `detops detect` takes a picture to have been fitted.
        layout: "nchw" if channels come before positions, "nhwc" if after, or "auto" for the one that fits.
        quantization: a (scale, zero point) for each tensor of a call, for those that are plain int8 or uint8 arrays.
        keypoints: how many follow an anchor's classes, with `keypoint_values` each: x, y and perhaps a confidence.
        extra_channels: how many further channels, such as mask coefficients, come with each detection.
        score_threshold: a candidate needs a score greater than this.
        iou_threshold: a box is dropped if its IoU with a kept box is greater than this.
        max_detections: for each image; None for no limit.
        multi_label: every passing class of an anchor is a candidate, and not only its best.
        class_agnostic: boxes suppress each other whatever their classes.
        classes: report only these, by number (an int) or name. An anchor whose best class is another is dropped.
        pre_nms_top_k: only this many of an image's best candidates reach suppression; None for all.
        soft_nms: lower scores in place of dropping boxes: "linear", over `iou_threshold`, or "gaussian".
        soft_sigma: "gaussian" multiplies a score by exp(-IoU² / soft_sigma).
        check: refuse the first real outputs of each shape if they contradict these options.
        padded: return one `PaddedDetections` for the batch, and not a list of `Detections`.
    """

    num_classes: Annotated[int, check.whole(1, MAX_CLASSES)] | None = None
    class_names: Any = field(default=None, repr=False)  # a tuple of str or None, once the pipeline is made
    input_size: Annotated[Sequence[int], width_and_height] | None = None
    resize: Resize = "letterbox"
    layout: Annotated[str, check.lower_case, check.among("auto", "nchw", "nhwc")] = "auto"
    quantization: Annotated[Sequence[Any], check.list_of(_scale_and_zero_point)] | None = None
    keypoints: Annotated[int, check.whole(0, MAX_CLASSES)] = 0
    keypoint_values: Annotated[int, check.whole(2, 3)] = 3
    extra_channels: Annotated[int, check.whole(0, MAX_CLASSES)] = 0
    score_threshold: check.Fraction = 0.25
    iou_threshold: check.Fraction = 0.45
    max_detections: check.Count | None = 300
    multi_label: bool = False
    class_agnostic: bool = False
    classes: Sequence[int | str] | None = None
    pre_nms_top_k: check.Count | None = None
    soft_nms: Annotated[str, check.among("linear", "gaussian")] | None = None
    soft_sigma: check.Positive = 0.5
    check: bool = True
    padded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.class_names
        if isinstance(given, KeysView | ValuesView | Iterator):
            given = tuple(given)
        names = None if given is None else class_names(given, self.num_classes, self._has_extra_background)
        if self.num_classes is None and not names:
            raise ValueError("num_classes or class_names must be given")
        self._classes: int
        check.settle(self, class_names=names, _classes=self.num_classes or len(names or ()))
        if names is not None and len(names) != self._classes:
            raise ValueError(f"class_names has {len(names)} names, but num_classes is {self._classes}")
        check.settle(self, num_classes=self._classes)
        if self.classes is not None:
            check.settle(self, classes=self._chosen_classes(numbers_as_names(given)))

    def _chosen_classes(self, numeric_names: set[int]) -> tuple[int, ...]:
        """`classes` by number. A name stands for every class that has it."""
        numbers: dict[str, list[int]] = {}
        for number, text in enumerate(self.class_names or ()):
            numbers.setdefault(text, []).append(number)

        def chosen(name: str, value: Any) -> list[int]:
            if isinstance(value, str):
                if not numbers:
                    raise ValueError(f"{name} is the name {value!r}, but class_names is not given")
                return numbers.get(value) or numbers[check.one_of(name, value, list(numbers))]
            if type(value) is int and value in numeric_names and numbers[str(value)] != [value]:
                raise ValueError(
                    f"{name} is {value}, which is also the name of class {numbers[str(value)][0]}; write "
                    f'"{value}" for that class or, to choose by number, put the class names in quotes'
                )
            return [check.integer(name, value, 0, self._classes - 1)]

        given = [self.classes] if isinstance(self.classes, str) else self.classes
        groups = check.list_of(chosen)("classes", given)
        return tuple(dict.fromkeys(number for group in groups for number in group))

    @property
    def _has_extra_background(self) -> bool:
        return False

    @property
    def _extra_width(self) -> int:
        return self.keypoints * self.keypoint_values + self.extra_channels

    def _needed_input_size(self, why: str) -> Sequence[int]:
        if self.input_size is None:
            raise ValueError(f"input_size must be given, {why}")
        return self.input_size
