"""AXIS_ALIGNED_BBOX_TRANSFORM."""

from dataclasses import dataclass
from typing import Any

from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, order_check, stored_like
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._tensor_checks import Sizes, check_image_indices, image_indices_within
from tvm_detops.ops.nnapi._signatures import check_coordinates, check_leading, refuse_empty
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.call import Call, Input
from tvm_detops.spec.registry import kernel_in


@dataclass(frozen=True)
class AxisAlignedBboxTransform(Operator):
    """`axis_aligned_bbox_transform` as an object. It has no attributes."""

    _operands = (
        operands.stored("rois", refuse_rounding),
        operands.stored("deltas"),
        operands.integers("batch_index"),
        operands.stored("image_size"),
    )

    def output_shapes(self, rois: Shape, deltas: Shape, batch_index: Shape, image_size: Shape) -> tuple[Shape, ...]:
        return self._result_shapes(rois, deltas, batch_index, image_size)

    def __call__(self, rois: Tensor, deltas: Tensor, batch_index: Tensor, image_size: Tensor) -> Tensor:
        return self._run(rois, deltas, batch_index, image_size)

    def _check_values(self, rois: Any, deltas: Any, batch_index: Any, image_size: Any) -> None:
        check_image_indices(batch_index, "batch_index", image_size.shape[0])

    def _bind(self, rois: Input, deltas: Input, batch_index: Input, image_size: Input) -> Call:
        check_leading(deltas, "deltas")
        check_coordinates(rois, "rois", deltas, "deltas")
        check_coordinates(image_size, "image_size", deltas, "deltas")
        sizes = Sizes()
        sizes.match("rois", rois.shape, "R", 4)
        if not (values := sizes.match("deltas", deltas.shape, "R", "4C")[1]) or values % 4:
            raise ValueError(f"deltas must have four columns for each class, not {values}")
        sizes.match("batch_index", batch_index.shape, "R")
        refuse_empty(image_size=sizes.match("image_size", image_size.shape, "B", 2))
        kernel = kernel_in(deltas.storage, "nnapi_transform")
        steps, (moved,) = bind(kernel, {}, priors=rois, deltas=deltas, image_of=batch_index, image_sizes=image_size)
        steps = *order_check(rois, "rois", waits_for_gpu=False), *steps
        return Call(steps, stored_like(rois, moved), conditions=image_indices_within(batch_index, sizes["B"]))


def axis_aligned_bbox_transform(rois: Tensor, deltas: Tensor, batch_index: Tensor, image_size: Tensor) -> Tensor:
    """Each roi moved by each class's deltas and clipped to its image: [R, 4 * C], in the type of `rois`.

    Args:
        rois: [R, 4], with x1 <= x2 and y1 <= y2. R may be 0.
        deltas: [R, 4 * C]: dx, dy, dw, dh for each class.
        batch_index: integers [R], each a row of `image_size`, in any order.
        image_size: [B, 2]: height, width.
    """
    return AxisAlignedBboxTransform._cached()(rois, deltas, batch_index, image_size)
