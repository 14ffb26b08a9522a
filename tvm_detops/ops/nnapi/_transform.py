"""AXIS_ALIGNED_BBOX_TRANSFORM."""

from dataclasses import dataclass

from tvm_detops.ops._devices import gpu_of
from tvm_detops.ops._launch import Launch
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.ops._stored import stored_like
from tvm_detops.ops._tensor_checks import Sizes, check_image_indices, check_ordered
from tvm_detops.ops.nnapi._signatures import coordinates, leading, refuse_empty
from tvm_detops.runtime.tensors import INT32, Shape, Tensor, as_integers


@dataclass(frozen=True)
class AxisAlignedBboxTransform(Operator):
    """`axis_aligned_bbox_transform` as an object. It has no attributes."""

    def output_shapes(self, rois: Shape, deltas: Shape, batch_index: Shape, image_size: Shape) -> tuple[Shape, ...]:
        return self._prepare("float32", rois, deltas, batch_index, image_size).shapes

    def __call__(self, rois: Tensor, deltas: Tensor, batch_index: Tensor, image_size: Tensor) -> Tensor:
        self._check_if_large(rois, deltas, batch_index, image_size)
        gpu = gpu_of(rois=rois, deltas=deltas, batch_index=batch_index, image_size=image_size)
        moves, images = leading(deltas, "deltas"), as_integers(batch_index, "batch_index", INT32)
        boxes, sizes = (
            coordinates(rois, "rois", moves, "deltas"),
            coordinates(image_size, "image_size", moves, "deltas"),
        )
        launch = self._launch(moves.storage, boxes.array.shape, moves.array.shape, images.shape, sizes.array.shape)
        check_image_indices(images, "batch_index", len(sizes.array))
        if boxes.array is not rois:
            refuse_rounding(rois, "rois")
        check_ordered(gpu, boxes, "rois", waits=False)
        (moved,), _ = launch.run(gpu, *boxes.arguments, *moves.arguments, images, *sizes.arguments)
        return stored_like(rois, boxes, moved)

    def _prepare(self, storage: str, rois: Shape, deltas: Shape, batch_index: Shape, image_size: Shape) -> Launch:
        sizes = Sizes()
        sizes.match("rois", rois, "R", 4)
        rows, values = sizes.match("deltas", deltas, "R", "4C")
        if not values or values % 4:
            raise ValueError(f"deltas must have four columns for each class, not {values}")
        sizes.match("batch_index", batch_index, "R")
        refuse_empty(image_size=sizes.match("image_size", image_size, "B", 2))
        return Launch(f"nnapi_transform_{storage}", {"rows": rows, "values": values}, False)


_operator = AxisAlignedBboxTransform()


def axis_aligned_bbox_transform(rois: Tensor, deltas: Tensor, batch_index: Tensor, image_size: Tensor) -> Tensor:
    """Each roi moved by each class's deltas and clipped to its image: [R, 4 * C], in the type of `rois`.

    Args:
        rois: [R, 4], with x1 <= x2 and y1 <= y2. R may be 0.
        deltas: [R, 4 * C]: dx, dy, dw, dh for each class.
        batch_index: integers [R], each a row of `image_size`, in any order.
        image_size: [B, 2]: height, width.
    """
    return _operator(rois, deltas, batch_index, image_size)
