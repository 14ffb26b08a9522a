"""MNN's detection operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _priors as priors
from tvm_detops.ops._priors import FlatPriorOperator, Grid
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.limits import MAX_ELEMENTS

__all__ = ["PriorBox", "prior_box"]

_Pixels: TypeAlias = Annotated[int, check.whole(highest=MAX_ELEMENTS)]


@dataclass(frozen=True, kw_only=True)
class PriorBox(FlatPriorOperator):
    """`prior_box` with its attributes checked once. Call it with the feature map and the image, or their shapes."""

    _LAST_AXES = (1,)
    min_sizes: priors.SomePositives
    variances: Annotated[Sequence[float], check.list_of(check.finite, length=4)]
    max_sizes: priors.Positives = ()
    aspect_ratios: priors.Positives = ()
    flip: bool = False
    clip: bool = False
    image_width: _Pixels = 0
    image_height: _Pixels = 0
    step_width: _Pixels = 0
    step_height: _Pixels = 0
    offset: check.Finite = 0.0
    keep_duplicate_ratios: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        priors.check_max_sizes(self, "min_sizes", "max_sizes", must_be_greater=False)
        recipes = priors.ssd_recipes(
            self.min_sizes, self.max_sizes, self.aspect_ratios, self.flip, keeps_duplicates=self.keep_duplicate_ratios
        )
        check.settle(self, _image=(max(self.image_height, 0), max(self.image_width, 0)))
        grid = Grid(max(self.step_width, 0), max(self.step_height, 0), self.offset, self.clip)
        self._configure("prior_box", recipes, self.variances, grid)


def prior_box(
    feature: Tensor | Shape,
    image: Tensor | Shape,
    *,
    min_sizes: Sequence[float],
    variances: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    flip: bool = False,
    clip: bool = False,
    image_width: int = 0,
    image_height: int = 0,
    step_width: int = 0,
    step_height: int = 0,
    offset: float = 0.0,
    keep_duplicate_ratios: bool = False,
) -> Tensor:
    """SSD priors [1, 2, 4 * H * W * P, 1], in NCHW order: corners as fractions of the image, then variances.

    Args:
        feature: the feature map [N, C, H, W], or its shape, or (H, W).
        image: the network's input, given likewise.
        min_sizes: in pixels. Each gives a square, then its max square, then a prior for every other ratio.
        variances: four numbers, repeated for every prior.
        max_sizes: none, or one for each min size. Each adds a square of side sqrt(min * max).
        aspect_ratios: width / height. 1 always comes first, and repeats are dropped.
        flip: add each ratio's inverse after it.
        clip: clamp the corners to [0, 1].
        image_width, image_height: each replaces that side of `image`, if it is positive.
        step_width, step_height: a cell's size in whole pixels. Each is image / feature map, unless it is positive.
        offset: where the centre lies in a cell. The default is that of MNN's file format; most models set 0.5.
        keep_duplicate_ratios: drop no ratio, as MNN did before October 2019.
    """
    sizes = image_width, image_height, step_width, step_height
    return PriorBox._cached(
        min_sizes, variances, max_sizes, aspect_ratios, flip, clip, *sizes, offset, keep_duplicate_ratios
    )(feature, image)
