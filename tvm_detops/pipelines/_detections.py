"""What a pipeline returns."""

from dataclasses import dataclass

from tvm_detops.runtime.tensors import Tensor


@dataclass(slots=True, eq=False)
class Detections:
    """One image's detections, best first. On equal scores the lower anchor comes first, then the lower class."""

    boxes: Tensor  # float32 [K, 4]: x1, y1, x2, y2
    scores: Tensor  # float32 [K]
    classes: Tensor  # int64 [K]
    indices: Tensor  # int64 [K]: the anchor, counted over head, anchor of the head, row and column

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(slots=True, eq=False)
class PaddedDetections:
    """A whole batch's detections in arrays of a fixed size. An image's rows are zero from its count on."""

    boxes: Tensor  # float32 [N, rows, 4]
    scores: Tensor  # float32 [N, rows]
    classes: Tensor  # int64 [N, rows]
    indices: Tensor  # int64 [N, rows]
    counts: Tensor  # int32 [N]
