"""Where a pipeline's kernel writes. Copying a few rows out of reused arrays costs less than passing new ones."""

import threading
from typing import Any

import numpy as np

from tvm_detops.ops._memo import Memo
from tvm_detops.pipelines._detections import Detections, PaddedDetections
from tvm_detops.runtime.kernel import prepared
from tvm_detops.runtime.tensors import FLOAT32, INT32, INT64, Tensor, like

LARGEST_REUSED = 1 << 15  # rows in a batch, which is about 1 MiB


class Outputs:
    """The output arguments of a pipeline's kernel."""

    def __init__(self, images: int, rows: int) -> None:
        each = (images, rows)
        fields = np.zeros((*each, 4), FLOAT32), np.zeros(each, FLOAT32), np.zeros(each, INT64), np.zeros(each, INT64)
        self._counts = np.zeros(images, INT32)
        self._arrays, self._images = (*fields, self._counts), list(zip(*fields, strict=True))
        self.arguments = [prepared(array) for array in self._arrays if array.size]

    def cut(self) -> list[Detections]:
        found = []
        for (boxes, scores, classes, indices), count in zip(self._images, self._counts.tolist()):  # noqa: B905, for speed
            rows = slice(count)
            found.append(
                Detections(boxes[rows].copy(), scores[rows].copy(), classes[rows].copy(), indices[rows].copy())
            )
        return found

    def cut_like(self, given: Tensor) -> list[Detections]:
        fields = [(one.boxes, one.scores, one.classes, one.indices) for one in self.cut()]
        return [Detections(*(like(given, array) for array in arrays)) for arrays in fields]

    def padded_like(self, given: Tensor) -> PaddedDetections:
        return PaddedDetections(*(like(given, array.copy()) for array in self._arrays))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.outputs: Memo[Any, Outputs] = Memo(capacity=8)


_thread = _Thread()


def thread_outputs(size: tuple[int, int]) -> Outputs:
    """Arrays of (images, rows) that only this thread writes to."""
    reused = _thread.outputs
    if outputs := reused.get(size):
        return outputs
    return reused.keep(size, Outputs(*size)) if size[0] * size[1] <= LARGEST_REUSED else Outputs(*size)
