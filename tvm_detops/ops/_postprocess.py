"""What NNAPI's and TFLite's SSD post-processing share."""

from collections.abc import Sequence
from typing import Any

from tvm_detops.ops import _binding as binding
from tvm_detops.ops._binding import Binding, bind
from tvm_detops.spec.call import Input


def bind_postprocess(
    kernel: str, rows: int, scales: Sequence[float], class_limit: int, *, scores: Input, **values: Any
) -> Binding:
    """`scales` are those of y, x, h and w."""
    images, anchors, _ = scores.shape
    binding.batch_size(images)
    values |= {f"scale_{axis}": scale for axis, scale in zip("yxhw", scales, strict=True)}
    return bind(
        kernel, {"rows": rows}, is_empty=not anchors, scores=scores, class_limit=class_limit, padded=True, **values
    )
