"""The same priors around the centre of each cell."""

from collections.abc import Sequence

from tvm_detops.kernels.dense.blocks import dense_body, stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, cast
from tvm_detops.kernels.real import Real, larger, smaller, sqrt, where
from tvm_detops.spec.plans.dense import PriorPlan


@dense_body.register
def generate_priors(plan: PriorPlan, frame: Frame) -> None:
    height, width, priors = map(frame.size, ("height", "width", "priors"))
    recipes, clips = frame.arrays["recipes"], frame.scalars["clip"] > 0
    # A cell's priors as one row of corners, x and y in turn, so that vectors run along it.
    outputs = frame.arrays["boxes_and_variances"].reshape(2, height, width, priors * 4)
    from_centre, variance = frame.scratch("float32", priors * 4), frame.scratch("float32", priors * 4)

    with stage("table", priors, 4) as (prior, corner):
        recipe = [Real(recipes[prior, field]) for field in range(recipes.shape[1])]
        shift, side = _SHAPES[plan.kind](recipe, (corner & 1) > 0, _steps(frame))
        from_centre[prior * 4 + corner] = (shift + where(corner < 2, -side, side) * 0.5).expr
        variance[prior * 4 + corner] = frame.arrays["variance"][corner]

    with stage("priors", height, width, priors * 4) as (row, column, corner):
        is_y, offset = (corner & 1) > 0, Real(frame.scalars["offset"])
        x, y = (
            Real(cell) * step + offset * (step - 1.0) if plan.kind == "rpn" else (Real(cell) + offset) * step
            for cell, step in zip((column, row), _steps(frame), strict=True)
        )
        value = where(is_y, y, x) + Real(from_centre[corner])
        if plan.kind != "rpn":
            value /= where(is_y, Real(frame.scalars["image_height"]), Real(frame.scalars["image_width"]))
        if plan.kind == "density":
            value = where((corner & 2) > 0, smaller(1.0, value), larger(0.0, value))
        outputs[0, row, column, corner] = where(clips, smaller(1.0, larger(0.0, value)), value).expr
        outputs[1, row, column, corner] = variance[corner]


def _steps(frame: Frame) -> list[Real]:
    steps = []
    for axis, size in ("x", "width"), ("y", "height"):
        given = Real(frame.scalars[f"step_{axis}"])
        steps.append(where(given > 0.0, given, Real(frame.scalars[f"image_{size}"]) / Real(frame.size(size))))
    return steps


def _floor(value: Real) -> Real:
    """For a value that is not negative. From 2 ** 23 on, every float32 is whole."""
    return where(value < 2.0**23, Real(cast(smaller(value, 2.0**23).expr, "int32")), value)


def _round(value: Real) -> Real:
    """Halves go up."""
    whole = _floor(value)
    return where(value - whole >= 0.5, whole + 1.0, whole)


def _with_ratio(size: Real, ratio: Real, is_y: Expr) -> Real:
    return where(is_y, size / sqrt(ratio), size * sqrt(ratio))


# Each gives, along one axis, how far a prior's centre lies from its cell's, and its side.
def _ssd(recipe: Sequence[Real], is_y: Expr, steps: Sequence[Real]) -> tuple[Real, Real]:
    size, other_size, ratio = recipe
    return Real(0.0), _with_ratio(where(other_size > 0.0, sqrt(size * other_size), size), ratio, is_y)


def _density(recipe: Sequence[Real], is_y: Expr, steps: Sequence[Real]) -> tuple[Real, Real]:
    size, ratio, density, column, row = recipe
    cell = _floor((steps[0] + steps[1]) * 0.5)
    spacing = _floor(cell / density)
    return (spacing - cell) * 0.5 + where(is_y, row, column) * spacing, _with_ratio(size, ratio, is_y)


def _rpn(recipe: Sequence[Real], is_y: Expr, steps: Sequence[Real]) -> tuple[Real, Real]:
    size, ratio = recipe
    base_width = _round(sqrt(steps[0] * steps[1] / ratio))
    return Real(0.0), where(is_y, size / steps[1] * _round(base_width * ratio), size / steps[0] * base_width) - 1.0


_SHAPES = {"ssd": _ssd, "density": _density, "rpn": _rpn}
