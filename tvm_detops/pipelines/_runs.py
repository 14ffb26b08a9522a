"""Where each anchor's values lie in a call's tensors, and why tensors do not fit.

Runtimes may give heads with spare axes, with no batch axis, or as transposed views.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tvm_detops.runtime.tensors import INT32, Shape
from tvm_detops.spec.plans.heads import ROLES

Axes = tuple[int, ...]
UNSCANNED = {"boxes", "extras"}  # a scan reads the other roles in vectors, so those must all have one layout


class MisfitError(ValueError):
    """The tensors do not fit in one layout. `fitting` counts the checks that they passed, to pick the best message.

    They would fit with as many `classes`, if that is given.
    """

    def __init__(self, message: str, fitting: int = 0, classes: int | None = None) -> None:
        super().__init__(message)
        self.fitting, self.classes = fitting, classes


class Place(NamedTuple):
    """One kind of value, for each anchor of a run."""

    tensor: int
    start: int
    image_step: int
    anchor_step: int
    channel_step: int

    def moved(self, channels: int = 0, anchors: int = 0) -> "Place":
        return self._replace(start=self.start + channels * self.channel_step + anchors * self.anchor_step)


class Run(NamedTuple):
    anchors: int
    places: Mapping[str, Place]  # by role
    width: int = 1  # of the grid
    geometry: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    each_cell: int = 1  # anchors, which follow each other

    @property
    def grid(self) -> Shape:
        return self.anchors // max(self.width * self.each_cell, 1), self.width


class View(NamedTuple):
    """A tensor, read in one layout."""

    place: Place
    grid: Shape  # height and width, or just the number of positions

    @property
    def cells(self) -> int:
        return math.prod(self.grid)


class Expected(NamedTuple):
    channels: int
    reason: str  # as in "for 80 classes"
    classes_for: Callable[[int], float] | None = None  # from a number of channels to num_classes
    ranks: tuple[int, ...] = (4,)


def view(index: int, shape: Shape, expected: Expected, channels_first: bool) -> View:
    if len(shape) == 2 and 2 in expected.ranks:  # one channel, with no axis
        return View(Place(index, 0, shape[1], 1, 1), shape[1:])
    if len(shape) in expected.ranks and shape[1 if channels_first else -1] == expected.channels:
        grid = shape[2:] if channels_first else shape[1:-1]
        steps = (1, math.prod(grid)) if channels_first else (expected.channels, 1)
        return View(Place(index, 0, math.prod(shape[1:]), *steps), grid)
    positions = "H, W" if (len(shape) if len(shape) in expected.ranks else expected.ranks[0]) == 4 else "anchors"
    wanted = f"{expected.channels}, {positions}" if channels_first else f"{positions}, {expected.channels}"
    message = f"head {index} must have the shape (N, {wanted}) {expected.reason}, not {shape}"
    if len(shape) not in expected.ranks:
        raise MisfitError(message, index * 4)
    given, other = (shape[1], shape[-1]) if channels_first else (shape[-1], shape[1])
    count = float(expected.classes_for(given)) if expected.classes_for else 0.0
    is_class_count = count >= 1 and count.is_integer()
    if other == expected.channels:
        layout = "NHWC" if channels_first else "NCHW"
        if is_class_count and len(shape) == 4 and shape[2] == other:  # a square grid, as of 80 cells for 80 classes
            raise MisfitError(f"{message}; it has other classes, or its `layout` is {layout}", index * 4, int(count))
        cause = f"it seems to be {layout}, so check `layout`, which holds for all heads"
        raise MisfitError(f"{message}; {cause}", index * 4)
    if is_class_count:
        is_likelier = given <= other if len(shape) == 3 else shape[2] != given
        raise MisfitError(message, index * 4 + 2 + is_likelier, int(count))
    raise MisfitError(f"{message}; check the class count and the order of the heads", index * 4 + 1)


def check_grids(grids: Sequence[Shape], strides: Sequence[int]) -> None:
    if not _grids_agree(grids, strides):
        reordered = _grids_agree(sorted(grids), sorted(strides, reverse=True))
        cause = "the heads seem to be in another order" if reordered else "check the strides"
        raise MisfitError(
            f"heads with strides {list(strides)} cannot have the grids {list(grids)} for one input; {cause}", 99
        )


def _grids_agree(grids: Sequence[Shape], strides: Sequence[int]) -> bool:
    """Some input size gives every grid, whether the network rounds its sizes up or down."""
    return all(
        max((grid[axis] - 1) * stride for grid, stride in zip(grids, strides, strict=True)) + 1
        < min((grid[axis] + 1) * stride for grid, stride in zip(grids, strides, strict=True))
        for axis in range(2)
    )


def in_sequence(start: Place, sizes: Mapping[str, int]) -> dict[str, Place]:
    """Roles whose channels follow each other."""
    places = {}
    for role, size in sizes.items():
        places[role], start = start, start.moved(channels=size)
    return places


def run_table(runs: Sequence[Run]) -> NDArray[np.int32]:
    """A role that a family lacks points at the classes, so that reading it does no harm."""
    rows, first = [], 0
    for run in runs:
        rows.append(
            [
                (first, run.anchors, max(run.width, 1), 0, 0),
                *(run.places.get(role, run.places["classes"]) for role in ROLES),
            ]
        )
        first += run.anchors
    return np.array(rows, INT32)


def without(items: Sequence[Any], position: int) -> tuple[Any, ...]:
    return (*items[:position], *items[position + 1 :])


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
    if scans_along_anchors(moved):
        return moved, True
    return (moved, False) if all(place.channel_step == 1 for place in _scanned(moved)) else None


def scans_along_anchors(runs: Sequence[Run]) -> bool:
    """Whether a vector can hold a score of several anchors. A tensor of one channel allows that in either layout."""
    return all(place.anchor_step == 1 for place in _scanned(runs))


def _scanned(runs: Sequence[Run]) -> Iterator[Place]:
    return (place for run in runs for role, place in run.places.items() if role not in UNSCANNED)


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
