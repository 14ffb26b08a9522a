"""The options that every family of pipelines has, and how it reads a call's tensors by them."""

import math
from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._binding import batch_size, check_rules
from tvm_detops.ops._inputs import Quantized, in_storage, unwrapped
from tvm_detops.ops._operator import Configured
from tvm_detops.pipelines._names import class_names, numbers_as_names
from tvm_detops.pipelines._runs import MisfitError, Run, spellings
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.gpu.libraries import gpu_holding
from tvm_detops.runtime.suggestions import suggestion
from tvm_detops.runtime.tensors import Shape, Tensor, as_array, contiguous
from tvm_detops.spec.call import Input
from tvm_detops.spec.limits import MAX_CLASSES, MAX_ELEMENTS, check_limit
from tvm_detops.spec.plans.detection import Greedy, Soft
from tvm_detops.spec.plans.families import Family
from tvm_detops.spec.plans.heads import MAX_TENSORS
from tvm_detops.spec.registry import kernel_for
from tvm_detops.spec.signature import Storage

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


class Reading(NamedTuple):
    """How tensors of some shapes are read."""

    runs: list[Run]
    channels_first: bool
    anchors: int
    images: int
    rows: int  # of results, for each image
    tensors: list[int]  # those that are read
    shapes: Sequence[Shape]  # with a batch axis, and no spare one


class Reader(Options):
    _FAMILY: ClassVar[Family]  # whose kernels it runs
    _CHECKS: ClassVar[str]  # a module of `_checks`, and a `Checks` in it
    _RANKS: ClassVar[tuple[int, ...]] = (3,)  # that a head may have, with its batch axis

    def _channels(self) -> dict[str, int]:
        """Of each role of an anchor, in the order in which a whole head has them."""
        raise NotImplementedError

    def _runs(self, shapes: Sequence[Shape], channels_first: bool) -> list[Run]:
        """Raises `MisfitError` if the shapes do not fit in this layout."""
        raise NotImplementedError

    def _alternatives(self) -> list[dict[str, Any]]:
        """Other values of options that are often set wrongly, to try when the heads do not fit."""
        return []

    @property
    def _columns(self) -> int:
        return self._classes + self._has_extra_background

    @property
    def _other_tensors(self) -> int:
        """That a call takes after the heads."""
        return 0

    def _kernel(self, storage: Storage) -> str:
        own = {type(one): one for one in self._FAMILY.suppressions.values()}
        return kernel_for(self._FAMILY.plan(own[Soft if self.soft_nms else Greedy], storage))

    def _name_of(self, index: int) -> str:
        return f"head {index}"

    def _converted(self, head: Tensor, index: int) -> Any:
        """As a kernel takes it. Plain 8-bit integers stay so, and get their scale from `_with_scale`."""
        name = self._name_of(index)
        if not isinstance(head, Quantized):
            if isinstance(head, list | tuple) and any(hasattr(one, "shape") for one in head):
                raise TypeError(f"{name} is a list of tensors; give each as an argument, as in pipeline(*outputs)")
            head = as_array(head, name)
            if head.dtype.kind in "iu" and head.itemsize == 1:
                return contiguous(head, head.dtype)
            if head.dtype.kind in "iu" and (self.quantization or head.itemsize == 2):
                raise TypeError(f"{name} holds {head.dtype}, and quantised heads must be int8 or uint8")
        return in_storage(head, name)

    def _with_scale(self, head: Input) -> Input:
        if head.scale or head.storage != "q8":
            return head
        if head.slot >= len(entries := self.quantization or ()):
            raise TypeError(
                f"{self._name_of(head.slot)} holds {head.dtype} with no scale; give the pipeline's quantization an "
                "entry for each tensor, or in Python pass a Quantized"
            )
        scale, zero_point = entries[head.slot]
        if not 0 <= zero_point + head.sign_bit <= 255:
            raise ValueError(
                f"quantization[{head.slot}] does not fit {self._name_of(head.slot)}, which holds {head.dtype}: its "
                f"zero_point must be from {-head.sign_bit} to {255 - head.sign_bit}, not {zero_point}"
            )
        return head._replace(scale=scale, zero_point=zero_point)

    def _read_all(self, shapes: Sequence[Shape], tensors: Sequence[Tensor] = ()) -> Reading:
        """Of the heads and any other tensors."""
        return self._read(shapes, tensors)

    def _read(self, shapes: Sequence[Shape], heads: Sequence[Tensor] = ()) -> Reading:
        """The `heads` themselves, if they are at hand, make for surer advice when they do not fit."""
        try:
            return self._fit(shapes)
        except MisfitError as misfit:
            with delaying_forks():
                from tvm_detops.pipelines._checks.examination import misfit_advice

                raise ValueError(f"{misfit}{misfit_advice(self, misfit, shapes, heads)}") from None

    def _fit(self, given: Sequence[Shape]) -> Reading:
        misfits: list[MisfitError] = []
        has_odd_ranks = any(len(shape) not in self._RANKS for shape in given)
        for shapes, gained_batch in dict.fromkeys(spellings(given, self._RANKS)):
            fitting = {}
            layout = "nhwc" if all(len(shape) == 5 for shape in shapes) else self.layout  # five axes have one layout
            for channels_first in {"auto": (True, False), "nchw": (True,), "nhwc": (False,)}[layout]:
                try:
                    fitting[channels_first] = self._runs(shapes, channels_first)
                except MisfitError as misfit:
                    # A message should show the shapes as they were given, unless their ranks are what is wrong.
                    if shapes == tuple(given) or gained_batch or has_odd_ranks:
                        misfits.append(misfit)
            # A batch of flattened heads must not pass for one image's long, thin grid.
            if fitting and not (gained_batch and all(map(_is_thin, fitting.values()))):
                return self._reading(shapes, fitting)
        raise max(misfits, key=lambda misfit: misfit.fitting)

    def _reading(self, shapes: Sequence[Shape], fitting: dict[bool, list[Run]]) -> Reading:
        (channels_first, runs), *others = fitting.items()
        if others and others[0][1] != runs and all(map(math.prod, shapes)):
            raise ValueError(f'heads of the shapes {list(shapes)} fit both layouts; set layout to "nchw" or "nhwc"')
        used = sorted({place.tensor for run in runs for place in run.places.values()})
        if len({shapes[index][0] for index in used}) > 1:
            raise ValueError(f"all heads must have the same batch size, not {[shapes[index][0] for index in used]}")
        images, anchors = shapes[used[0]][0], sum(run.anchors for run in runs)
        check_limit("the number of heads", len(shapes), MAX_TENSORS)
        for index, shape in enumerate(shapes):
            check_limit(f"the number of elements in head {index}", math.prod(shape), MAX_ELEMENTS)
        candidates = anchors * (self._columns if self.multi_label else 1)
        rows = candidates if self.max_detections is None else self.max_detections
        rows = rows if self.padded else min(rows, candidates)
        sizes = {"anchors": anchors, "classes": self._columns, "multi_label": self.multi_label, "n_rows": rows}
        check_rules(self._kernel("float32"), sizes, only_limits=True)
        check_limit("the batch size times max_detections", images * rows, MAX_ELEMENTS // max(self._extra_width, 4))
        return Reading(runs, channels_first, anchors, batch_size(images), rows, used, shapes)


def is_capturing(tensors: Sequence[Tensor]) -> bool:
    """Whether they are on a GPU that is capturing a graph, so that their values cannot be read."""
    return bool(tensors and (gpu := gpu_holding(unwrapped(tensors[0]))) and gpu.is_capturing())


def on_host(tensors: Sequence[Tensor]) -> list[Any]:
    arrays = [as_array(unwrapped(tensor), f"head {index}") for index, tensor in enumerate(tensors)]
    return [array if isinstance(array, np.ndarray) else array.gpu.download(array.tensor) for array in arrays]


def is_constant(array: Any) -> bool:
    """Not if it is NaN. Bits are compared, since NumPy is slow in float16."""
    if not array.size:
        return True
    values = array.ravel("K")
    bits = values.view(f"u{values.itemsize}") if values.itemsize <= 8 else values
    return bool(values[0] == values[-1] and bits.min() == bits.max())


def _is_thin(runs: Sequence[Run]) -> bool:
    return any(run.width**2 > 16 * max(run.anchors, 1) for run in runs)
