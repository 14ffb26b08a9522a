"""What NNAPI's and TFLite's SSD post-processing share."""

from collections.abc import Sequence
from typing import Any

from tvm_detops.ops import _launch as plan
from tvm_detops.ops._launch import Launch
from tvm_detops.spec.limits import MAX_BOXES, check_limit


def postprocess_launch(
    kernel: str, scores: Sequence[int], rows: int, scales: Sequence[float], class_limit: int, **settings: Any
) -> Launch:
    """`scores` is their shape, and `scales` are those of y, x, h and w."""
    images, anchors, classes = scores
    plan.rows_for_each_image("scores", anchors * classes, rows)
    check_limit("the number of rows that max_detections asks for", rows, MAX_BOXES)
    return Launch(
        kernel,
        {"images": plan.batch_size(images), "rows": rows},
        not anchors,
        **plan.GREEDY_DEFAULTS | {"class_limit": class_limit},
        **{f"scale_{axis}": scale for axis, scale in zip("yxhw", scales, strict=True)},
        **settings,
        padded=True,
    )
