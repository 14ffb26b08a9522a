"""Paddle's operators that deal rois out to the levels of a feature pyramid, and gather them again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _launch as plan
from tvm_detops.ops._devices import image_of_each_row, refuse_gpu
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator, PackedOperator
from tvm_detops.ops._precision import in_precision, precision_for
from tvm_detops.ops._tensor_checks import Sizes, box_rows, counts_of
from tvm_detops.runtime.tensors import FLOAT32, INT32, Shape, Tensor, as_array, as_floats, as_real, like, shape_of
from tvm_detops.spec.limits import MAX_BOXES, check_limit
from tvm_detops.spec.registry import kernel_in
from tvm_detops.spec.signature import Precision

MOST_LEVELS = 99


class Distributed(NamedTuple):
    multi_rois: list[Tensor]
    restore_ind: Tensor
    rois_num_per_level: list[Tensor] | None


class Collected(NamedTuple):
    rois: Tensor
    num: Tensor


@dataclass(frozen=True)
class DistributeFpnProposals(Operator):
    """`distribute_fpn_proposals` with its attributes checked once. Call it with `fpn_rois` and, if any, `rois_num`."""

    _BOX_LISTS = (0,)
    min_level: int
    max_level: int
    refer_level: int
    refer_scale: int
    pixel_offset: bool = False

    def __post_init__(self) -> None:
        check.fields(
            self,
            min_level=check.whole(1, 1 << 20),
            refer_level=check.whole(-(1 << 20), 1 << 20),
            refer_scale=check.whole(1),
            pixel_offset=check.flag,
        )
        check.fields(self, max_level=check.whole(self.min_level + 1, self.min_level + MOST_LEVELS - 1))

    def output_shapes(self, fpn_rois: Shape, rois_num: Shape | None = None) -> tuple[Any, ...]:
        """A list with an upper bound for each level, the shape of `restore_ind`, and a list for the counts."""
        boxes, places, (levels, images) = self._prepare(fpn_rois, (1,) if rois_num is None else rois_num).shapes
        return [boxes] * levels, places, [(images,)] * levels

    def __call__(self, fpn_rois: Tensor, rois_num: Tensor | None = None) -> Distributed:
        self._check_if_large(fpn_rois, rois_num)
        refuse_gpu("distribute_fpn_proposals", fpn_rois=fpn_rois, rois_num=rois_num)
        boxes = box_rows(as_floats(fpn_rois, "fpn_rois"))
        precision: Precision = "float32"
        if boxes.dtype is not FLOAT32:
            boxes = in_precision(precision := precision_for(boxes, fpn_rois), boxes)
        launch = self._launch(boxes.shape, (1,) if rois_num is None else shape_of(rois_num, "rois_num"), precision)
        counts = counts_of([len(boxes)] if rois_num is None else rois_num, "rois_num", len(boxes), "fpn_rois")
        (in_order, places, per_level), _ = launch.run(None, boxes, image_of_each_row(None, counts, len(boxes)))
        bounds = pairwise(accumulate(map(sum, per_level.tolist()), initial=0))
        return Distributed(
            [like(fpn_rois, in_order[start:end]) for start, end in bounds],
            like(fpn_rois, places),
            None if rois_num is None else [like(fpn_rois, level) for level in per_level],
        )

    def _prepare(self, fpn_rois: Shape, rois_num: Shape, precision: Precision = "float32") -> Launch:
        sizes = Sizes()
        check_limit("the number of fpn_rois", sizes.match("fpn_rois", fpn_rois, "R", 4)[0], MAX_BOXES)
        sizes.match("rois_num", rois_num, "N")
        shape = {
            "boxes": sizes["R"],
            "images": plan.batch_size(sizes["N"]),
            "levels": self.max_level - self.min_level + 1,
        }
        return Launch(kernel_in(precision, "distribute_fpn"), shape, False, **vars(self))


@dataclass(frozen=True)
class CollectFpnProposals(PackedOperator):
    """`collect_fpn_proposals` with its limit checked once. Call it with the three lists."""

    post_nms_top_n: int
    padded: bool = False

    def __post_init__(self) -> None:
        check.fields(self, post_nms_top_n=check.whole(0), padded=check.flag)

    def output_shapes(
        self, multi_rois: Sequence[Shape], multi_scores: Sequence[Shape], rois_num_per_level: Sequence[Shape]
    ) -> tuple[Shape, ...]:
        """Without `padded`, the number of rows is an upper bound."""
        return self._prepare("float32", *_levels(multi_rois, multi_scores, rois_num_per_level)).shapes

    def __call__(
        self, multi_rois: Sequence[Tensor], multi_scores: Sequence[Tensor], rois_num_per_level: Sequence[Tensor]
    ) -> Collected:
        lists = {"multi_rois": multi_rois, "multi_scores": multi_scores, "rois_num_per_level": rois_num_per_level}
        refuse_gpu("collect_fpn_proposals", **lists)
        levels = [
            (
                box_rows(as_array(rois, f"multi_rois[{level}]")),
                as_array(values, f"multi_scores[{level}]"),
                as_array(counts, f"rois_num_per_level[{level}]"),
            )
            for level, (rois, values, counts) in enumerate(_levels(*lists.values()))
        ]
        shapes = [(rois.shape, values.shape, counts.shape) for rois, values, counts in levels]
        launch = self._launch("float32", *shapes)
        boxes, scores, images = [], [], []
        for level, (rois, values, counts) in enumerate(levels):
            boxes.append(as_floats(rois, f"multi_rois[{level}]"))
            scores.append(as_floats(values, f"multi_scores[{level}]", as_real))
            counts = counts_of(counts, f"rois_num_per_level[{level}]", len(rois), f"multi_rois[{level}]")
            images.append(image_of_each_row(None, counts, len(rois)))
        last_first = np.concatenate([level.ravel()[::-1] for level in reversed(scores)])
        joined = np.concatenate(boxes)
        if not joined.dtype is last_first.dtype is FLOAT32:
            launch = self._launch(precision := precision_for(joined, *multi_rois, *multi_scores), *shapes)
            joined, last_first = in_precision(precision, joined), in_precision(precision, last_first)
        (kept, num), _ = launch.run(None, last_first, np.concatenate(images, dtype=INT32), joined)
        return Collected(like(multi_rois[0], kept), like(multi_rois[0], num))

    def _prepare(self, precision: Precision, *levels: tuple[Shape, Shape, Shape]) -> Launch:
        sizes = Sizes()
        for level, (rois, scores, counts) in enumerate(levels):
            sizes.match(f"multi_rois[{level}]", rois, f"R{level}", 4)
            sizes.match(f"multi_scores[{level}]", scores, f"R{level}", *[1] * (len(scores) != 1))
            sizes.match(f"rois_num_per_level[{level}]", counts, "N")
        limit = plan.rows_for_each_image("multi_scores", sum(rois[0] for rois, _, _ in levels), self.post_nms_top_n)
        shape = {"rows": limit, "classes": sizes["N"]}
        return Launch(
            kernel_in(precision, "collect_fpn"), shape, False, lowest_score=-math.inf, limit=limit, padded=self.padded
        )


def _levels(*lists: Sequence[Any]) -> list[tuple[Any, Any, Any]]:
    for name, values in zip(("multi_rois", "multi_scores", "rois_num_per_level"), lists, strict=True):
        if not isinstance(values, list | tuple):
            raise TypeError(f"{name} must be a list with a tensor for each level, not {type(values).__name__}")
        if not values or len(values) != len(lists[0]):
            raise ValueError(f"{name} must have a tensor for each level of multi_rois, at least one, not {len(values)}")
    return list(zip(*lists, strict=True))


_distribute, _collect = check.cached(DistributeFpnProposals), check.cached(CollectFpnProposals)


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> Distributed:
    """Each level's rois in their order, `restore_ind` [R, 1], and each level's counts [N] if `rois_num` is given.

    A roi's level is floor(log2(sqrt(area) / refer_scale) + refer_level), kept between `min_level` and `max_level`.
    Row r of `fpn_rois` is row `restore_ind[r]` of all the levels joined.

    Args:
        fpn_rois: [R, 4]: x1, y1, x2, y2.
        min_level, max_level: the first and the last level; the first is at least 1.
        refer_level, refer_scale: a square of this side belongs to this level.
        pixel_offset: sides are x2 - x1 + 1.
        rois_num: integers [N], the rois of each image.
        name: ignored; it keeps Paddle's argument positions.
    """
    return _distribute(min_level, max_level, refer_level, refer_scale, pixel_offset)(fpn_rois, rois_num)


def collect_fpn_proposals(
    multi_rois: Sequence[Tensor],
    multi_scores: Sequence[Tensor],
    rois_num_per_level: Sequence[Tensor],
    post_nms_top_n: int,
    *,
    padded: bool = False,
) -> Collected:
    """The best `rois` [D, 4] of all levels and `num` [N], by image, then descending score. The later roi wins a tie.

    Args:
        multi_rois: [R, 4] for each level.
        multi_scores: [R, 1] for each level.
        rois_num_per_level: integers [N] for each level, the rois of each image.
        post_nms_top_n: how many to take from the whole batch, and not from each image.
        padded: return as many rows as there could be. Unused rows are zero.
    """
    return _collect(post_nms_top_n, padded)(multi_rois, multi_scores, rois_num_per_level)
