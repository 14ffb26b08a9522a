"""One image's outputs, as a pipeline reads them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tvm_detops.pipelines._runs import Run

Values: TypeAlias = NDArray[Any]
Keys: TypeAlias = Mapping[str, Any]
Size: TypeAlias = Sequence[float]  # width and height

SAMPLED = 509  # anchors; a prime, so that they fall in no one column of a grid
MOST_PER_CELL = 9  # anchors
QUIET = 0.2  # a trained network passes fewer of its anchors, even in a crowd
MANY = 256  # anchors; fewer may have been made by hand, and have no statistics


class Contradiction(NamedTuple):
    cause: str
    mends: Sequence[Keys] = ()  # one is advised only if the outputs agree with it
    otherwise: str = ""  # what to say if none is
    may_be_misread: bool = True  # so that another preset could be the mend


class Output(NamedTuple):
    """A tensor on the host."""

    array: Values  # as a kernel reads it
    given: Values  # before any conversion
    scale: float | None = None  # if it is quantised
    zero_point: int = 0

    @property
    def had_integers(self) -> bool:
        return self.scale is None and self.given.dtype.kind in "iu"

    def real(self, codes: Values) -> Values:
        values = codes.astype(np.float32, copy=False)
        return values if self.scale is None else (values - self.zero_point) * np.float32(self.scale)


class Evidence:
    """A role's values are [anchors, channels]."""

    is_mapped = False  # the call has a geometry

    def __init__(self, runs: Sequence[Run], channels: Mapping[str, int], outputs: Sequence[Output], image: int) -> None:
        self.runs, self.outputs, self.image, self._channels = runs, outputs, image, channels
        self.anchors = sum(run.anchors for run in runs)
        self.sampled = np.linspace(0, self.anchors - 1, min(self.anchors, SAMPLED)).astype(int)
        self._samples: dict[str, Values] = {}

    def without(self, role: str) -> "Evidence":
        return Evidence(self.runs, {**self._channels, role: 0}, self.outputs, self.image)

    def _stored(self, role: str, as_given: bool = False) -> list[tuple[Output, Values]]:
        views = []
        for run in self.runs if self._channels.get(role) else ():
            tensor, start, image_step, *steps = run.places[role]
            output = self.outputs[tensor]
            flat = (output.given if as_given else output.array).ravel()[start + self.image * image_step :]
            view = as_strided(flat, (run.anchors, self._channels[role]), [step * flat.itemsize for step in steps])
            views.append((output, view))
        return views

    def tensors(self, role: str) -> list[Output]:
        return [output for output, _ in self._stored(role)]

    def as_given(self, role: str) -> Values:
        return np.concatenate([view for _, view in self._stored(role, as_given=True)])

    def first(self, role: str, channels: int) -> Values:
        """Of every anchor."""
        return np.concatenate([output.real(view[:, :channels]) for output, view in self._stored(role)])

    def at(self, role: str, anchors: Values) -> Values:
        """Of these anchors, which are in order."""
        parts, first = [np.empty((0, self._channels.get(role, 0)), np.float32)], 0
        for output, view in self._stored(role):
            parts.append(output.real(view[anchors[(anchors >= first) & (anchors < first + len(view))] - first]))
            first += len(view)
        return np.concatenate(parts) if first else np.empty((len(anchors), 0), np.float32)

    def greatest(self, role: str) -> Values:
        """Of each anchor's channels."""
        return np.concatenate([output.real(view).max(axis=1) for output, view in self._stored(role)])

    def scale(self, *roles: str) -> float:
        """The coarsest of their tensors', or 0."""
        return max((output.scale or 0 for role in roles for output in self.tensors(role)), default=0)

    def sample(self, role: str) -> Values:
        """Of anchors that are spread evenly over all."""
        if role not in self._samples:
            self._samples[role] = self.at(role, self.sampled)
        return self._samples[role]

    def is_dense(self, role: str, fewest: int = MANY) -> bool:
        """Whether most anchors have values of their own, as they do from a network."""
        sample = self.sample(role)
        return self.anchors >= fewest and (np.abs(np.diff(sample, axis=0)) > 0).any(axis=1).mean() > 0.5

    @cached_property
    def is_smooth(self) -> bool:
        """Whether neighbouring cells have like scores, as they do from a network and not from random numbers."""
        values = finite_or_zero(self.first("classes", 1)[:, 0])
        if len(values) < MANY:
            return False
        values = np.log(values + 1e-9) if values.min() >= 0 else values  # or a few high scores would decide
        nearest = min(np.abs(values[lag:] - values[:-lag]).mean() for lag in range(1, MOST_PER_CELL + 1))
        return bool(nearest < 0.7 * np.abs(values - np.roll(values, len(values) // 3)).mean())

    @property
    def channel_spread(self) -> float:
        """How far apart the channels' means lie. In the wrong layout, each channel is a like mix of all."""
        return float(finite_or_zero(np.hstack([self.sample("boxes"), self.scores])).mean(axis=0).std())

    def passing(self, activation: str, first_column: int = 0, objectness_is_ready: bool = True) -> float:
        """The share of anchors whose best score is over the usual threshold. It is small for a trained network."""
        objectness, classes = self.sample("objectness"), self.sample("classes")
        objectness = objectness if objectness_is_ready else sigmoid(objectness)
        if activation == "sigmoid":
            classes = sigmoid(classes)
        if activation == "softmax":
            classes = softmax(classes)
        return float((objectness.prod(axis=1) * classes[:, first_column:].max(axis=1) > 0.25).mean())

    @cached_property
    def scores(self) -> Values:
        """A sample of any objectness, and then the classes."""
        return np.hstack([self.sample("objectness"), self.sample("classes")])

    @cached_property
    def score_range(self) -> Values:
        """The least and the greatest finite value in each channel of `scores`, over every anchor; or else NaN."""
        roles = [stored for role in ("objectness", "classes") if (stored := self._stored(role))]
        return np.hstack(
            [_extremes(np.concatenate([output.real(_extremes(view)) for output, view in stored])) for stored in roles]
        )

    @cached_property
    def boxes(self) -> Values:
        """The first four channels of every anchor's box."""
        return self.first("boxes", 4)

    @cached_property
    def cells(self) -> Values:
        """For heads that are grids: each anchor's column, row and stride."""
        levels = []
        for run in self.runs:
            rows, columns = np.divmod(np.arange(run.anchors) // run.each_cell, max(run.width, 1))
            levels.append(np.c_[columns, rows, np.full(run.anchors, run.geometry[2])])
        return np.concatenate(levels)

    @cached_property
    def live(self) -> Values:
        """The anchors that have a box, and are no padding."""
        return np.flatnonzero(self.boxes.any(axis=1) & np.isfinite(self.boxes).all(axis=1))


class Checks(NamedTuple):
    """What a family's outputs must look like. The first three take the pipeline first."""

    contradictions: Callable[[Any, Evidence], Iterator[Contradiction]]
    size_contradictions: Callable[[Any, Evidence, Size], Iterator[Contradiction]]  # with a geometry for this input size
    seems_trained: Callable[[Any, Evidence], bool]  # few anchors pass, which is no proof either way
    is_telling: Callable[[Evidence], bool] = lambda _: True  # a contradiction could have shown
    has_cells: bool = True  # and not a few hundred rows or queries


def _extremes(values: Values) -> Values:
    values = values.astype(np.float32) if values.dtype == np.float16 else values  # in which NumPy compares slowly
    extremes = np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])
    return _extremes(np.where(np.isinf(values), np.nan, values)) if np.isinf(extremes).any() else extremes


def finite_or_zero(values: Values) -> Values:
    return np.nan_to_num(values, posinf=0, neginf=0)


def sigmoid(logits: Values) -> Values:
    return np.asarray(1 / (1 + np.exp(-logits)))


def softmax(logits: Values) -> Values:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def swapped(parts: Sequence[str], first: str, second: str) -> list[str]:
    other = {first: second, second: first}
    return ["+".join(other.get(word, word) for word in part.split("+")) for part in parts]


def quantile(values: Values, share: float = 0.5) -> Any:
    """Along the first axis, with NaN as the greatest. NumPy's own takes longer to import than a whole check."""
    return np.sort(values, axis=0)[int(len(values) * share)]


def correlation(first: Values, second: Values) -> float:
    """NaN if either is constant."""
    return float(((first - first.mean()) * (second - second.mean())).mean() / (first.std() * second.std()))


def spelt(size: Size) -> str:
    return f"{size[0]:g} x {size[1]:g}"
