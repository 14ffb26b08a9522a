"""How a pipeline's results are cut from its kernel's outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.pipelines._detections import Detections, PaddedDetections
from tvm_detops.runtime.tensors import Shape, Tensor, like
from tvm_detops.spec.call import EachImage, Record, Rows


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
        shapes = [(*each, 4), each, each, each]
        if padded:
            shapes.append((self.images,))
        if self.keypoints:
            shapes.append((*each, self.keypoints, self.keypoint_values))
        if self.extra_channels:
            shapes.append((*each, self.extra_channels))
        return tuple(shapes)

    def result(self, outputs: Sequence[Rows], padded: bool, names: Sequence[str] | None, classes: int) -> Any:
        *columns, extras = (one._replace(is_cut=not padded) for one in outputs[:-1])
        extras, counts = extras._replace(shape=(self.images, self.rows, self.extra_width)), outputs[-1]
        points, others = (self.keypoints, self.keypoint_values), (self.extra_channels,)
        optional = (
            extras._replace(columns=(0, points)) if self.keypoints else None,
            extras._replace(columns=(self.keypoints * self.keypoint_values, others)) if self.extra_channels else None,
        )
        if padded:
            return Record(PaddedDetections, (*columns, counts, *optional))
        return EachImage(Record(Detections, (*columns, *optional, names, classes)), counts.buffer)


def detections_like(given: Tensor, found: Any) -> Any:
    """With each array as a tensor of the given one's library."""
    if isinstance(found, list):
        return [detections_like(given, one) for one in found]
    values = (getattr(found, name) for name in found.__slots__)
    return type(found)(*(like(given, one) if type(one) is np.ndarray else one for one in values))
