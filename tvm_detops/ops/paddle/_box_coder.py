"""Paddle's box_coder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from tvm_detops.ops import _attributes as check
from tvm_detops.ops import _operands as operands
from tvm_detops.ops._binding import bind, precision_of
from tvm_detops.ops._operands import Operand
from tvm_detops.ops._operator import Operator
from tvm_detops.ops._precision import is_float64
from tvm_detops.ops._tensor_checks import Sizes
from tvm_detops.runtime.tensors import Array, Shape, Tensor, as_float32, as_floats
from tvm_detops.spec.call import Call, Input
from tvm_detops.spec.registry import kernel_in


def _as_variances(value: Tensor, name: str) -> Array:
    """A list of them is float32 in Paddle, like its other attributes."""
    return as_floats(value, name) if is_float64(value) else as_float32(value, name)


@dataclass(frozen=True)
class BoxCoder(Operator):
    """`box_coder` with its attributes checked once. Call it with `prior_box`, `prior_box_var` and `target_box`."""

    _LIKE = 2
    code_type: Annotated[str, check.among("encode_center_size", "decode_center_size")] = "encode_center_size"
    box_normalized: bool = True
    axis: Annotated[int, check.whole(0, 1)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        kind = operands.boxes if self.code_type == "encode_center_size" else operands.scores
        priors, targets = operands.boxes("prior_box", is_box_list=True), kind("target_box", is_box_list=True)
        check.settle(self, _operands=(priors, Operand("prior_box_var", _as_variances), targets))

    def output_shapes(self, prior_box: Shape, prior_box_var: Shape, target_box: Shape) -> tuple[Shape, ...]:
        return self._result_shapes(prior_box, prior_box_var, target_box)

    def __call__(self, prior_box: Tensor, prior_box_var: Tensor | Sequence[float], target_box: Tensor) -> Tensor:
        return self._run(prior_box, prior_box_var, target_box)

    def _bind(self, priors: Input, variances: Input, targets: Input) -> Call:
        sizes, encodes = Sizes(), self.code_type == "encode_center_size"
        sizes.match("prior_box", priors.shape, "M", 4)
        if variances.shape != (4,):
            sizes.match("prior_box_var, unless it is four numbers,", variances.shape, "M", 4)
        sizes.match("target_box", targets.shape, *("N" if encodes else "MN" if self.axis else "NM"), 4)
        return bind(
            kernel_in(precision_of(priors), "box_encode" if encodes else "box_decode"),
            {"columns": sizes["M"]},
            priors=priors,
            variances=variances.reshaped(variances.size // 4, 4),
            targets=targets,
            pixel_offset=not self.box_normalized,
            prior_of_row=self.axis,
        ).call()


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float],
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """The deltas (dx, dy, dw, dh) of every box from every prior, [N, M, 4], or the boxes that deltas give.

    Args:
        prior_box: [M, 4]: x1, y1, x2, y2.
        prior_box_var: [M, 4], or four numbers for all priors.
        target_box: boxes [N, 4] to encode, or deltas to decode: [N, M, 4], or [M, N, 4] with `axis=1`.
        code_type: "encode_center_size" or "decode_center_size".
        box_normalized: if false, sides are x2 - x1 + 1. Decoding is then half a pixel from undoing encoding.
        axis: which shape the deltas have.
        name: ignored; it keeps Paddle's argument positions.
    """
    return BoxCoder._cached(code_type, box_normalized, axis)(prior_box, prior_box_var, target_box)
