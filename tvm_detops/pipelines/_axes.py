"""Heads as runtimes give them: with spare axes, with no batch axis, or as transposed views."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from tvm_detops.pipelines._runs import Place, Run
from tvm_detops.runtime.tensors import Shape

Axes = tuple[int, ...]


def spellings(shapes: Sequence[Shape], ranks: Sequence[int]) -> Iterator[tuple[tuple[Shape, ...], bool]]:
    """Shapes that hold the same values in the same order, the given ones first, and whether they gained a batch."""
    yield tuple(shapes), False
    may_lack_batch = any(shape[:1] != (1,) or len(shape) < min(ranks) for shape in shapes)
    for adds_batch, rank, first in product((False, True) if may_lack_batch else (False,), ranks, (1, -1, 0)):
        yield tuple(_squeezed((1, *shape) if adds_batch else tuple(shape), rank, first) for shape in shapes), adds_batch


def _squeezed(shape: Shape, rank: int, first: int) -> Shape:
    """Without the axes of size one that it has too many, counting from axis `first`, or backwards from the end."""
    order = range(len(shape))[::-1] if first < 0 else [*range(first, len(shape)), *range(min(first, len(shape)))]
    spare = [axis for axis in order if shape[axis] == 1][: max(len(shape) - rank, 0)]
    return tuple(side for axis, side in enumerate(shape) if axis not in spare)


def memory_order(array: Any) -> Axes | None:
    """The order of axes in which a transposed view is contiguous. None for any other array."""
    if type(array) is not np.ndarray or array.flags.c_contiguous:
        return None
    axes = tuple(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    return axes if array.transpose(axes).flags.c_contiguous else None


def in_memory(runs: Sequence[Run], views: Sequence[Any], channels: dict[str, int]) -> tuple[list[Run], bool] | None:
    """The runs over these views' memory, and whether channels come first there. None if no scan can read that."""
    moved = []
    for run in runs:
        places = {
            role: _place_in_memory(place, views[place.tensor], run.anchors, count)
            for role, place in run.places.items()
            if (count := channels.get(role, 1))
        }
        if None in places.values():
            return None
        moved.append(run._replace(places={role: place for role, place in places.items() if place}))
    scanned = [place for run in moved for role, place in run.places.items() if role not in ("boxes", "extras")]
    if all(place.anchor_step == 1 for place in scanned):
        return moved, True
    return (moved, False) if all(place.channel_step == 1 for place in scanned) else None


def _place_in_memory(place: Place, view: Any, anchors: int, channels: int) -> Place | None:
    """None unless the values lie at even steps there too."""

    def offsets(step: int, count: int) -> Any:
        indices = np.unravel_index(place.start + step * np.arange(count), view.shape)
        return np.dot(view.strides, indices) // view.itemsize

    steps = []
    for step, count in zip(place[2:], (view.size // place.image_step, anchors, channels), strict=True):
        gaps = np.diff(offsets(step, count))
        if (gaps != gaps[:1]).any():
            return None
        steps.append(int(gaps[0]) if count > 1 else 1)
    return Place(place.tensor, int(offsets(0, 1)[0]), *steps)
