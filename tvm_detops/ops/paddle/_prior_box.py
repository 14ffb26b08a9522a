"""Paddle's prior_box."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tvm_detops.ops import _attributes as check
from tvm_detops.ops._priors import CACHE, Outputs, height_and_width, remember_priors
from tvm_detops.runtime.kernel import Choice, Kernel
from tvm_detops.runtime.tensors import FLOAT32, Shape, Tensor, is_torch, like
from tvm_detops.spec.limits import MAX_ELEMENTS, check_limit

_KERNEL = Kernel("prior_box", "height", "width", "priors")


class Priors(NamedTuple):
    boxes: Tensor
    variances: Tensor


@dataclass(frozen=True)
class PriorBox:
    """`prior_box` with its attributes checked once. Call it with the feature map and the image, or their shapes."""

    min_sizes: Sequence[float]
    max_sizes: Sequence[float] | None = None
    aspect_ratios: Sequence[float] = (1.0,)
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2)
    flip: bool = False
    clip: bool = False
    steps: Sequence[float] = (0.0, 0.0)
    offset: float = 0.5
    min_max_aspect_ratios_order: bool = False

    def __post_init__(self) -> None:
        step_width, step_height = check.each("steps", self.steps, lambda _, step: step, length=2)
        check.settle(
            self,
            min_sizes=_positives("min_sizes", self.min_sizes),
            max_sizes=() if self.max_sizes is None else _positives("max_sizes", self.max_sizes),
            aspect_ratios=_positives("aspect_ratios", self.aspect_ratios),
            variance=check.each("variance", self.variance, check.positive, length=4),
            flip=check.flag("flip", self.flip),
            clip=check.flag("clip", self.clip),
            steps=(
                check.finite("steps[0], the width step,", step_width, 0),
                check.finite("steps[1], the height step,", step_height, 0),
            ),
            offset=check.finite("offset", self.offset),
            min_max_aspect_ratios_order=check.flag("min_max_aspect_ratios_order", self.min_max_aspect_ratios_order),
        )
        self._check_sizes()
        self._recipes: NDArray[np.float32]
        self._identity: str  # of every attribute; unlike a tuple, a string keeps its hash
        check.settle(self, _recipes=np.array(self._list_recipes(), FLOAT32), _identity=repr(self))

    def _check_sizes(self) -> None:
        if not self.min_sizes:
            raise ValueError("min_sizes must not be empty")
        if self.max_sizes and len(self.max_sizes) != len(self.min_sizes):
            raise ValueError(
                f"max_sizes must be as long as min_sizes ({len(self.min_sizes)}), not {len(self.max_sizes)}"
            )
        for index, (least, most) in enumerate(zip(self.min_sizes, self.max_sizes or (), strict=False)):
            if check.as_stored(most) <= check.as_stored(least):
                raise ValueError(f"max_sizes[{index}] must be greater than its min size, {least}, not {most}")

    def _list_recipes(self) -> list[tuple[float, float, float]]:
        """(size, other size, ratio) of each prior of a cell, in Paddle's order."""
        ratios = [1.0]
        for ratio in map(check.as_stored, self.aspect_ratios):
            if all(abs(ratio - known) >= check.as_stored(1e-6) for known in ratios):
                ratios += [ratio, check.as_stored(1 / ratio)] if self.flip else [ratio]
        recipes = []
        for index, size in enumerate(self.min_sizes):
            shapes = [(size, size, ratio) for ratio in ratios]
            if self.max_sizes:
                shapes.insert(1 if self.min_max_aspect_ratios_order else len(shapes), (size, self.max_sizes[index], 1))
            recipes += shapes
        return recipes

    def output_shapes(self, input: Shape, image: Shape | None = None) -> tuple[Shape, ...]:
        """The shapes of the boxes and of the variances."""
        if image is not None:
            height_and_width(image, "image")
        return ((*height_and_width(input, "input"), len(self._recipes), 4),) * 2

    def __call__(self, input: Tensor | Shape, image: Tensor | Shape) -> Priors:
        key = self._identity, height_and_width(input, "input"), height_and_width(image, "image")
        boxes, variances = CACHE.get(key) or remember_priors(key, self._generate(key[1], key[2]))
        if is_torch(input):
            return Priors(like(input, boxes.copy()), like(input, variances.copy()))
        return Priors(boxes.copy(), variances.copy())

    def _generate(self, grid: tuple[int, int], image: tuple[int, int]) -> Outputs:
        sizes = (*grid, len(self._recipes))
        check_limit("the number of elements in the priors of input", grid[0] * grid[1] * sizes[2] * 4, MAX_ELEMENTS)
        boxes, variances = np.empty((*sizes, 4), FLOAT32), np.empty((*sizes, 4), FLOAT32)
        if boxes.size:
            if not all(image):
                raise ValueError(f"image must have a height and a width, not {image[0]} x {image[1]}")
            check_limit("the longer side of image", max(image), MAX_ELEMENTS)
            scalars = float(image[1]), float(image[0]), *self.steps, self.offset, self.clip
            _KERNEL.run(sizes, (self._recipes, np.array(self.variance, FLOAT32), *scalars, boxes, variances))
        return boxes, variances

    def _choice(self, input: Shape, image: Shape | None = None) -> Choice:
        return _KERNEL.choice(self.output_shapes(input, image)[0][:3])


def _positives(name: str, values: Any) -> tuple[float, ...]:
    """A lone number counts as a list of one."""
    values = check.plain(values)
    return check.each(name, (values,) if isinstance(values, int | float) else values, check.positive)


_operator = check.cached(PriorBox)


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
        offset: where the centre lies in a cell, from 0 to 1.
        min_max_aspect_ratios_order: put the max square second, as Caffe does, and not last.
        name: ignored; it keeps Paddle's argument positions.
    """
    operator = _operator(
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
