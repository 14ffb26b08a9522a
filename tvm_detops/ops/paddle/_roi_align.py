"""Paddle's roi_align."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._devices import image_of_each_row
from tvm_detops.ops._operands import Operand
from tvm_detops.ops._roi_align import OutputSize, RoiOperator, SamplingRatio
from tvm_detops.ops._tensor_checks import Sizes, counts_of
from tvm_detops.runtime.gpu.libraries import Gpu
from tvm_detops.runtime.tensors import Shape, Tensor, as_float32, as_real


@dataclass(frozen=True)
class RoiAlign(RoiOperator):
    """`roi_align` with its attributes checked once. Call it with `x`, `boxes` and `boxes_num`."""

    _operands = Operand("x", as_real), Operand("boxes", as_float32, is_box_list=True), operands.integers("boxes_num")
    output_size: OutputSize
    spatial_scale: check.Positive = 1.0
    sampling_ratio: SamplingRatio = -1
    aligned: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = {"scale": self.spatial_scale, "samples": self.sampling_ratio, "aligned": self.aligned}
        self._configure(self.output_size, "avg", **settings, paddle_rounding=True)

    def output_shapes(self, x: Shape, boxes: Shape, boxes_num: Shape | None = None) -> tuple[Shape, ...]:
        shapes = (self._pooled_shape(x, boxes),)
        if boxes_num is not None:
            Sizes(N=x[0]).match("boxes_num", boxes_num, "N")
        return shapes

    def __call__(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return self._run_converted(x, boxes, boxes_num)

    def _convert(self, gpu: Gpu | None, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        features, corners, counts = self._read((x, boxes, boxes_num))
        self._check_shapes(features.shape, corners.shape)
        counts = counts_of(counts, "boxes_num", len(corners), "boxes")
        if len(counts) != len(features):
            raise ValueError(
                f"boxes_num must have a count for each of the {len(features)} images of x, not {len(counts)}"
            )
        return self._pool(gpu, x, features, corners, image_of_each_row(gpu, counts, len(corners)))


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Averaged features [R, C, height, width].

    Args:
        x: [N, C, H, W].
        boxes: [R, 4]: x1, y1, x2, y2, grouped by image.
        boxes_num: integers [N], the boxes of each image.
        output_size: the number of bins: (height, width), or one for both.
        spatial_scale: multiplies the boxes.
        sampling_ratio: samples along a side of a bin; 0 or negative for about one a pixel.
        aligned: shift the boxes by half a pixel. If not, a box is at least one pixel wide and high.
        name: ignored; it keeps Paddle's argument positions.
    """
    return RoiAlign._cached(output_size, spatial_scale, sampling_ratio, aligned)(x, boxes, boxes_num)
