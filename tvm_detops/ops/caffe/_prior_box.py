"""Caffe's PriorBox."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _priors as priors
from tvm_detops.ops._priors import Grid, PriorOperator, height_and_width
from tvm_detops.runtime.gpu.libraries import gpu_holding
from tvm_detops.runtime.tensors import Shape, Tensor, like


@dataclass(frozen=True, kw_only=True)
class PriorBox(PriorOperator):
    """`prior_box` with its attributes checked once. Call it with the feature map and the image, or their shapes."""

    _FEATURE = "feature"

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
        self._image: priors.Size | None
        check.settle(self, _image=self._pair("img_size", "img_h", "img_w"))
        step_y, step_x = self._pair("step", "step_h", "step_w") or (0.0, 0.0)
        least, most = map(priors.whole_pixels, (self.min_size, self.max_size))
        variance = self.variance if len(self.variance) == 4 else tuple(self.variance or [0.1]) * 4
        recipes = priors.ssd_recipes(least, most, self.aspect_ratio, self.flip)
        self._configure("prior_box", recipes, variance, Grid(step_x, step_y, self.offset, self.clip))

    def _pair(self, both: str, height: str, width: str) -> Any:
        """The height and width that one attribute or the other two give, or None."""
        common, pair = getattr(self, both), (getattr(self, height), getattr(self, width))
        if common and any(pair):
            raise ValueError(f"give either {both}, or {height} and {width}, but not both")
        if any(pair) and not all(pair):
            raise ValueError(f"{height} and {width} must be given together")
        return (common, common) if common else pair if all(pair) else None

    def output_shapes(self, feature: Shape, image: Shape | None = None) -> tuple[Shape, ...]:
        if image is not None:
            height_and_width(image, "image")
        return ((1, 2, 4 * math.prod(height_and_width(feature, "feature")) * len(self._recipes)),)

    def __call__(self, feature: Tensor | Shape, image: Tensor | Shape) -> Tensor:
        size = height_and_width(image, "image")
        both = self._priors(gpu_holding(feature), height_and_width(feature, "feature"), self._image or size)
        return like(feature, both.reshape(1, 2, both.size // 2))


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
