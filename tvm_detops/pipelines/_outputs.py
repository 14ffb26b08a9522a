"""Where a pipeline's kernel writes. Copying a few rows out of reused arrays costs less than passing new ones."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.pipelines._detections import Detections, PaddedDetections
from tvm_detops.runtime.kernel import prepared
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.tensors import FLOAT32, INT32, INT64, Shape, Tensor, like

LARGEST_REUSED = 1 << 18  # values in a batch, which is about 1 MiB


class OutputSize(NamedTuple):
    images: int
    rows: int
    keypoints: int
    keypoint_values: int
    extra_channels: int

    @property
    def extra_width(self) -> int:
        return self.keypoints * self.keypoint_values + self.extra_channels

    def shapes(self, padded: bool) -> tuple[Shape, ...]:
        each = (self.images, self.rows) if padded else (self.rows,)
        keypoints, extras = (*each, self.keypoints, self.keypoint_values), (*each, self.extra_channels)
        optional = [
            *[(self.images,)] * padded,
            *[keypoints] * bool(self.keypoints),
            *[extras] * bool(self.extra_channels),
        ]
        return (*each, 4), each, each, each, *optional


class Outputs:
    """The output arguments of a pipeline's kernel."""

    def __init__(self, size: OutputSize) -> None:
        self.is_worth_keeping = size.images * size.rows * (9 + size.extra_width) <= LARGEST_REUSED
        each, point_values = size[:2], size.keypoints * size.keypoint_values
        self._fields = (
            np.zeros((*each, 4), FLOAT32),
            np.zeros(each, FLOAT32),
            np.zeros(each, INT64),
            np.zeros(each, INT64),
        )
        self._counts, extras = np.zeros(size.images, INT32), np.zeros((*each, size.extra_width), FLOAT32)
        keypoints = extras[..., :point_values].reshape(*each, *size[2:4]) if size.keypoints else None
        self._optional = keypoints, extras[..., point_values:] if size.extra_channels else None
        self._images: list[Any] = [
            [None if one is None else one[image] for one in (*self._fields, *self._optional)]
            for image in range(size.images)
        ]
        arrays = *self._fields, extras.ravel() if extras.size else np.zeros(1, FLOAT32), self._counts
        self.arguments = [prepared(array) for array in arrays if array.size]

    def cut(self, names: Sequence[str] | None, num_classes: int) -> list[Detections]:
        found = []
        for arrays, count in zip(self._images, self._counts.tolist()):  # noqa: B905, for speed
            boxes, scores, classes, indices, keypoints, extras = arrays
            rows = slice(count)
            found.append(
                Detections(
                    boxes[rows].copy(),
                    scores[rows].copy(),
                    classes[rows].copy(),
                    indices[rows].copy(),
                    None if keypoints is None else keypoints[rows].copy(),
                    None if extras is None else extras[rows].copy(),
                    names,
                    num_classes,
                )
            )
        return found

    def cut_like(self, given: Tensor, names: Sequence[str] | None, num_classes: int) -> list[Detections]:
        counted = zip(self._images, self._counts.tolist(), strict=True)
        return [Detections(*_copies(given, arrays, slice(count)), names, num_classes) for arrays, count in counted]  # type: ignore[call-arg]

    def padded_like(self, given: Tensor) -> PaddedDetections:
        return PaddedDetections(*_copies(given, (*self._fields, self._counts, *self._optional), slice(None)))


def _copies(given: Tensor, arrays: Sequence[Any], rows: slice) -> list[Tensor]:
    return [None if array is None else like(given, array[rows].copy()) for array in arrays]


class _Thread(threading.local):
    """Arrays that only this thread writes to. A call takes them out, and puts them back once it has copied them."""

    def __init__(self) -> None:
        self.outputs: Memo[OutputSize, Outputs] = Memo(capacity=8)

    def new_outputs(self, size: OutputSize) -> Outputs:
        self.outputs.make_room()
        return Outputs(size)


thread = _Thread()
