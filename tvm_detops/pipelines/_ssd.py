"""The pipeline for SSD and its relatives, and the conventions by which they lay out their priors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _priors as priors
from tvm_detops.ops._inputs import in_storage, joined
from tvm_detops.ops._priors import Grid, PriorOperator, Recipe, Variances
from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.pipelines._reading import Reading, Resize, width_and_height
from tvm_detops.pipelines._runs import Expected, MisfitError, Run, in_sequence, view
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.call import Input
from tvm_detops.spec.limits import MAX_CANDIDATES, check_limit
from tvm_detops.spec.plans import families
from tvm_detops.spec.plans.heads import ACTIVATIONS

_Maps: TypeAlias = Annotated[Sequence[Any], check.list_of(width_and_height, may_be_empty=False)]


class _Layer(NamedTuple):
    size: Sequence[int]  # width and height, in cells
    recipes: list[Recipe]
    image: Sequence[int]  # width and height, in the recipes' units
    grid: Grid


class Priors(check.Checked):
    """A convention lists recipes for the `prior_box` kernel."""

    def _layers(self, input_size: Sequence[int]) -> Iterator[_Layer]:
        raise NotImplementedError

    def _count(self, input_size: Sequence[int]) -> int:
        count = sum(math.prod(layer.size) * len(layer.recipes) for layer in self._layers(input_size))
        check_limit("the number of priors", count, MAX_CANDIDATES)
        return count

    def _table(self, input_size: Sequence[int], rounded: bool, gpu: Gpu | None = None) -> NDArray[np.float32]:
        """The corners [P, 4], as fractions of the input, on the host."""
        layers = []
        for (width, height), recipes, image, grid in self._layers(input_size):
            operator = PriorOperator()
            operator._configure("prior_box", recipes, (1.0,) * 4, grid)
            layers.append(operator._priors(gpu, (height, width), (image[1], image[0]))[0].reshape(-1, 4))
        made = joined(gpu, layers)
        corners = np.asarray(made.tolist() if gpu else made, np.float32)
        if not rounded:
            return corners
        # A uint8 model stores centres and sizes in 255 steps of the greatest.
        stored = np.stack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        step = stored.max() / 255
        centres, sizes = np.round(stored / step) * step
        return np.hstack([centres - sizes / 2, centres + sizes / 2])


@dataclass(frozen=True, kw_only=True)
class CaffePriors(Priors):
    """As `caffe.prior_box` gives them for each feature map in turn.

    Attributes:
        feature_maps: each a side, or (width, height).
        min_sizes, max_sizes, aspect_ratios: a number or a list, for each map.
        steps: a cell's side in pixels, for each map; by default input / map.
    """

    feature_maps: _Maps
    min_sizes: Sequence[Any]
    max_sizes: Sequence[Any] | None = None
    aspect_ratios: Sequence[Any] | None = None
    steps: Sequence[float] | None = None
    flip: bool = True
    clip: bool = False
    offset: check.Finite = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.feature_maps)
        check.fields(
            self,
            min_sizes=check.list_of(priors.some_positives, count),
            steps=check.optional(check.list_of(check.positive, count)),
            **dict.fromkeys(("max_sizes", "aspect_ratios"), check.optional(check.list_of(priors.positives, count))),
        )
        for index, (least, most) in enumerate(zip(self.min_sizes, self.max_sizes or (), strict=False)):
            if most and (len(most) != len(least) or any(map(float.__le__, most, least))):
                raise ValueError(f"max_sizes[{index}] must be empty, or have a greater size for each of {list(least)}")

    def _layers(self, input_size: Sequence[int]) -> Iterator[_Layer]:
        for index, size in enumerate(self.feature_maps):
            least, most, ratios = (
                lists[index] if lists else () for lists in (self.min_sizes, self.max_sizes, self.aspect_ratios)
            )
            recipes = priors.ssd_recipes(priors.whole_pixels(least), priors.whole_pixels(most), ratios, self.flip)
            step = self.steps[index] if self.steps else 0.0
            yield _Layer(size, recipes, input_size, Grid(step, step, self.offset, self.clip))


@dataclass(frozen=True, kw_only=True)
class _ScaledPriors(Priors):
    """Scales run evenly from the first layer to the last, as fractions of the input."""

    min_scale: check.Positive
    max_scale: check.Positive
    aspect_ratios: priors.SomePositives
    reduce_boxes_in_lowest_layer: bool
    interpolated_scale_aspect_ratio: check.Finite = 1.0

    def _recipes(self, layer: int, layers: int, unit: float = 1.0) -> list[Recipe]:
        shares = [index / (layers - 1) for index in range(layers)] if layers > 1 else [0.5]
        scale, following = [*(self.min_scale + (self.max_scale - self.min_scale) * share for share in shares), 1.0][
            layer : layer + 2
        ]
        if layer == 0 and self.reduce_boxes_in_lowest_layer:
            return [(0.1 * unit, 0.0, 1.0), (scale * unit, 0.0, 2.0), (scale * unit, 0.0, 0.5)]
        interpolated = self.interpolated_scale_aspect_ratio
        between = [(scale * unit, following * unit, interpolated)] if interpolated > 0 else []
        return [*((scale * unit, 0.0, ratio) for ratio in self.aspect_ratios), *between]


@dataclass(frozen=True, kw_only=True)
class TensorflowPriors(_ScaledPriors):
    """As the Object Detection API's `ssd_anchor_generator`. Each of `feature_maps` is a side, or (width, height)."""

    feature_maps: _Maps
    min_scale: check.Positive = 0.2
    max_scale: check.Positive = 0.95
    aspect_ratios: priors.SomePositives = (1.0, 2.0, 0.5, 3.0, 1 / 3)
    reduce_boxes_in_lowest_layer: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.feature_maps) < 2:
            raise ValueError("feature_maps must have at least two maps, for min_scale and max_scale")

    def _layers(self, input_size: Sequence[int]) -> Iterator[_Layer]:
        for index, size in enumerate(self.feature_maps):
            yield _Layer(
                size, self._recipes(index, len(self.feature_maps), min(input_size)), input_size, Grid(0, 0, 0.5, False)
            )


@dataclass(frozen=True, kw_only=True)
class MediapipePriors(_ScaledPriors):
    """As MediaPipe's `SsdAnchorsCalculator`. Neighbouring layers of one stride share their cells.

    With `fixed_anchor_size`, every prior is as large as the input, and only their number and centres matter.
    """

    strides: Annotated[Sequence[int], check.list_of(check.side, may_be_empty=False)]
    aspect_ratios: priors.SomePositives = (1.0,)
    fixed_anchor_size: bool = True
    reduce_boxes_in_lowest_layer: bool = False
    offset: check.Finite = 0.5

    def _layers(self, input_size: Sequence[int]) -> Iterator[_Layer]:
        for stride, layers in groupby(range(len(self.strides)), self.strides.__getitem__):
            recipes = [recipe for layer in layers for recipe in self._recipes(layer, len(self.strides))]
            recipes = [(1.0, 0.0, 1.0)] * len(recipes) if self.fixed_anchor_size else recipes
            yield _Layer([-(-side // stride) for side in input_size], recipes, (1, 1), Grid(0, 0, self.offset, False))


@dataclass(frozen=True, kw_only=True)
class SsdPipeline(Pipeline):
    """Deltas [N, P, 4] and scores [N, P, classes], either way round, and then priors [P, 4] unless they are generated.

    Keypoints and extra channels follow the four deltas. `input_size` is needed; `Pipeline` lists the other options.

    Attributes:
        activation: what the scores still need: "softmax", "sigmoid" or "none".
        background: "class_0" if class 0 is; "extra" for a first column that is not counted as a class; or "none".
        axis_order: "xy" for dx, dy, dw, dh, or "yx" for dy, dx, dh, dw. Passed-in priors and keypoints follow it.
        variances: multiply the deltas, in their order. TensorFlow's scales of 10 and 5 are the default 0.1 and 0.2.
        size_coding: a side is the prior's times "exp" of its delta, or times the "linear" delta, as in MediaPipe.
        priors: `CaffePriors`, `TensorflowPriors` or `MediapipePriors`, to generate them.
        prior_format: of passed-in priors, which are fractions of the input: "centres" and sizes, or "corners".
        tflite_rules: as in TFLite, a score equal to the threshold passes, and `multi_label` ties go by class first.
        rounds_uint8_priors: with uint8 deltas, generated priors are rounded as such a TFLite model stores its own.
    """

    _NAME, _FAMILY, _CHECKS = "ssd", families.SSD, "ssd.CHECKS"

    resize: Resize = "stretch"
    activation: Annotated[str, check.among(*ACTIVATIONS)] = "softmax"
    background: Annotated[str, check.among("class_0", "extra", "none")] = "class_0"
    axis_order: Annotated[str, check.among("xy", "yx")] = "xy"
    variances: Variances = (0.1, 0.1, 0.2, 0.2)
    size_coding: Annotated[str, check.among("exp", "linear")] = "exp"
    priors: Annotated[Priors, check.instance_of(Priors)] | None = None
    prior_format: Annotated[str, check.among("centres", "corners")] = "centres"
    tflite_rules: bool = False
    rounds_uint8_priors: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._size: Sequence[int]
        self._prior_count: int | None
        self._generated: dict[bool, Any]  # by whether they are rounded
        check.settle(self, _size=self._needed_input_size("since SSD's boxes are fractions of it"), _generated={})
        check.settle(self, _prior_count=self.priors._count(self._size) if self.priors else None)
        if self.background == "class_0" and self._classes < 2:
            raise ValueError('background is "class_0", which is the only class; set it to "none" or "extra"')

    @property
    def _has_extra_background(self) -> bool:
        return self.background == "extra"

    @property
    def _other_tensors(self) -> int:
        return int(not self.priors)

    def _name_of(self, index: int) -> str:
        return "priors" if index == 2 and not self.priors else super()._name_of(index)

    def _converted(self, head: Tensor, index: int) -> Any:
        array = super()._converted(head, index)
        return in_storage(array, "priors", False) if index == 2 and getattr(array, "dtype", None) == "f2" else array

    def _read_all(self, shapes: Sequence[Shape], tensors: Sequence[Tensor] = ()) -> Reading:
        self._check_count(len(shapes))
        reading = self._read(shapes[:2], tensors[:2])
        if not self.priors and (shapes[2][-1:] != (4,) or math.prod(shapes[2]) != 4 * reading.anchors):
            raise ValueError(f"priors must have the shape {(reading.anchors, 4)}, one for each anchor, not {shapes[2]}")
        return reading

    def _other_inputs(self, heads: Sequence[Input], others: Sequence[Input], gpu: Gpu | None) -> dict[str, Any]:
        if others:
            if others[0].storage == "q16":
                raise TypeError("priors must be float32, or quantised to 8 bits")
            return {"priors": others[0].reshaped(others[0].size // 4, 4)}
        # On the heads' device, whose kernels may be the only ones at hand. The host's copy then serves any.
        if (rounded := self._rounds_priors(heads[0])) not in self._generated and (make := self._prior_maker(heads[0])):
            self._generated[rounded] = make(gpu).view(np.uint8)
        return {"priors": self._generated[rounded], "priors_scale": 0, "priors_zero_point": 0, "priors_sign_bit": 0}

    def _prior_maker(self, first_head: Input) -> Callable[..., Any] | None:
        return partial(self.priors._table, self._size, self._rounds_priors(first_head)) if self.priors else None

    def _rounds_priors(self, deltas: Input) -> bool:
        return self.rounds_uint8_priors and deltas.dtype == np.uint8

    def _check_count(self, count: int) -> None:
        if count != (2 if self.priors else 3):
            takes = (
                "2 heads, deltas and scores, since it generates its priors"
                if self.priors
                else "3 tensors: deltas, scores and priors"
            )
            remedy = "; to pass priors as a third tensor, remove [priors]" if count == 3 else ""
            raise MisfitError(f"the pipeline takes {takes}; not {count}{remedy}")

    def _channels(self) -> dict[str, int]:
        return {"boxes": 4, "extras": self._extra_width, "classes": self._columns}

    def _runs(self, shapes: Sequence[Shape], channels_first: bool) -> list[Run]:
        if len(shapes) != 2:
            self._check_count(len(shapes))
        sizes, spare = {"boxes": 4, "extras": self._extra_width}, self._columns - self._classes
        reason = f"for its deltas{' and keypoints' if self.keypoints else ''}, which come before the scores"
        deltas = view(0, shapes[0], Expected(sum(sizes.values()), reason, None, (3,)), channels_first)
        reason = f"for {self._classes} classes and background {self.background!r}"
        reason += ", which class_names must leave out" if spare and self.class_names else ""
        scores = view(1, shapes[1], Expected(self._columns, reason, lambda given: given - spare, (3,)), channels_first)
        if scores.cells != deltas.cells:
            raise MisfitError(
                f"head 1 must have {deltas.cells} anchors, as head 0 {shapes[0]} has, not the shape {shapes[1]}", 98
            )
        if self._prior_count not in (None, deltas.cells):
            raise MisfitError(
                f"the heads have {deltas.cells} anchors, but priors and input_size give {self._prior_count}", 99
            )
        return [Run(deltas.cells, in_sequence(deltas.place, sizes) | {"classes": scores.place})]

    def _alternatives(self) -> list[dict[str, Any]]:
        return [{"background": "extra"}]

    def _settings(self) -> dict[str, Any]:
        y_first = self.axis_order == "yx"
        axes = "yxhw" if y_first else "xywh"
        lowest = dict.fromkeys(("lowest_score", "later_score"), self.score_threshold) if self.tflite_rules else {}
        return {
            **lowest,
            **dict(zip(("unit_x", "unit_y"), self._size, strict=True)),
            **{f"variance_{axis}": value for axis, value in zip(axes, self.variances, strict=True)},
            "activation": ACTIVATIONS.index(self.activation),
            "first_column": self.background != "none",
            "first_label": self._classes - self._columns,
            "y_first": y_first,
            "priors_y_first": y_first and not self.priors,
            "priors_are_corners": self.prior_format == "corners" or bool(self.priors),
            "linear_sides": self.size_coding == "linear",
            "class_wins_ties": self.tflite_rules and self.multi_label,
        }

    def _usual_anchors(self) -> int | None:
        return self._prior_count

    def _usual_views(self) -> list[tuple[int, Shape]]:
        count = self._prior_count
        return [(4 + self._extra_width, (count,)), (self._columns, (count,))] if count else []
