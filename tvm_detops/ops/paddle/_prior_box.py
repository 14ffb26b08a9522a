"""Paddle's prior_box."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _priors as priors
from tvm_detops.ops._precision import is_float64
from tvm_detops.ops._priors import Grid, PriorOperator, height_and_width
from tvm_detops.runtime.gpu.libraries import gpu_holding
from tvm_detops.runtime.tensors import FLOAT32, Array, Shape, Tensor, as_float64, like


class Priors(NamedTuple):
    boxes: Tensor
    variances: Tensor


def priors_like(given: Tensor, both: Array) -> Priors:
    if (given.dtype is FLOAT32) if type(given) is np.ndarray else type(given) is tuple:
        return Priors(both[0], both[1])
    both = as_float64(both) if is_float64(given) else both
    return Priors(like(given, both[0]), like(given, both[1]))


def _steps(name: str, values: Sequence[float]) -> tuple[float, float]:
    width, height = check.each(name, values, lambda _, step: step, length=2)
    return check.finite("steps[0], the width step,", width, 0), check.finite("steps[1], the height step,", height, 0)


@dataclass(frozen=True)
class PriorBox(PriorOperator):
    """`prior_box` with its attributes checked once. Call it with the feature map and the image, or their shapes."""

    min_sizes: priors.SomePositives
    max_sizes: Annotated[Sequence[float] | None, priors.positives] = None
    aspect_ratios: priors.Positives = (1.0,)
    variance: priors.Variances = (0.1, 0.1, 0.2, 0.2)
    flip: bool = False
    clip: bool = False
    steps: Annotated[Sequence[float], _steps] = (0.0, 0.0)
    offset: check.Finite = 0.5
    min_max_aspect_ratios_order: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_max_sizes(self, "min_sizes", "max_sizes")
        sizes = self.min_sizes, self.max_sizes or ()
        recipes = priors.ssd_recipes(*sizes, self.aspect_ratios, self.flip, self.min_max_aspect_ratios_order)
        grid = Grid(*both_or_neither(*self.steps), self.offset, self.clip)
        self._configure("prior_box", recipes, self.variance, grid)

    def output_shapes(self, input: Shape, image: Shape | None = None) -> tuple[Shape, ...]:
        """The shapes of the boxes and of the variances."""
        if image is not None:
            height_and_width(image, "image")
        return ((*height_and_width(input, "input"), len(self._recipes), 4),) * 2

    def __call__(self, input: Tensor | Shape, image: Tensor | Shape) -> Priors:
        return priors_like(
            input, self._priors(gpu_holding(input), height_and_width(input, "input"), height_and_width(image, "image"))
        )


def both_or_neither(step_x: float, step_y: float) -> tuple[float, float]:
    """If either step is 0, Paddle works out both."""
    return (step_x, step_y) if check.as_stored(min(step_x, step_y)) else (0.0, 0.0)


def prior_box(
    input: Tensor | Shape,
    image: Tensor | Shape,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] | None = None,
    aspect_ratios: Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> Priors:
    """SSD priors for a feature map: `boxes` (x1, y1, x2, y2 as fractions of the image) and `variances`, [H, W, P, 4].

    They are computed once for each shape and set of attributes, and each call gets its own copy.

    Args:
        input: the feature map [N, C, H, W], or its shape, or (H, W).
        image: the network's input, given likewise.
        min_sizes: in pixels. Each gives a prior for every ratio.
        max_sizes: one for each min size, and greater. Each adds a square of side sqrt(min * max).
        aspect_ratios: width / height. 1 always comes first, and repeats are dropped.
        variance: four positive numbers, repeated for every prior.
        flip: add each ratio's inverse after it.
        clip: clamp the corners to [0, 1].
        steps: (width, height) of a cell in pixels. If either is 0, both become image / feature map.
        offset: where the centre lies in a cell; 0.5 is its middle.
        min_max_aspect_ratios_order: put the max square second, as Caffe does, and not last.
        name: ignored; it keeps Paddle's argument positions.
    """
    operator = PriorBox._cached(
        tuple(min_sizes) if type(min_sizes) is list else min_sizes,
        tuple(max_sizes) if type(max_sizes) is list else max_sizes,
        tuple(aspect_ratios) if type(aspect_ratios) is list else aspect_ratios,
        tuple(variance) if type(variance) is list else variance,
        flip,
        clip,
        tuple(steps) if type(steps) is list else steps,
        offset,
        min_max_aspect_ratios_order,
    )
    return operator(input, image)
