"""The same priors around the centre of each cell, as fractions of the image."""

from tvm_detops.kernels.dense.blocks import stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.real import Real, larger, smaller, sqrt, where


def generate_priors(frame: Frame) -> Expr:
    height, width, priors = map(frame.size, ("height", "width", "priors"))
    scalars = frame.scalars
    # A cell's priors as one row of corners, x and y in turn, so that vectors run along it.
    boxes, variances = (frame.arrays[name].reshape(height, width, priors * 4) for name in ("boxes", "variances"))
    from_centre, variance = frame.scratch("float32", priors * 4), frame.scratch("float32", priors * 4)

    with stage("shapes", priors, 4) as (prior, corner):
        size, other_size, ratio = (Real(frame.arrays["recipes"][prior, field]) for field in range(3))
        side = where(other_size > size, sqrt(size * other_size), size)
        half = where((corner & 1) > 0, side / sqrt(ratio), side * sqrt(ratio)) * 0.5
        from_centre[prior * 4 + corner] = where(corner < 2, -half, half).expr
        variance[prior * 4 + corner] = frame.arrays["variance"][corner]

    with stage("priors", height, width, priors * 4) as (row, column, corner):
        image_width, image_height, step_x, step_y, offset = (
            Real(scalars[name]) for name in ("image_width", "image_height", "step_x", "step_y", "offset")
        )
        has_steps, is_y = (step_x > 0.0) & (step_y > 0.0), (corner & 1) > 0
        x = (Real(column) + offset) * where(has_steps, step_x, image_width / Real(width))
        y = (Real(row) + offset) * where(has_steps, step_y, image_height / Real(height))
        value = (where(is_y, y, x) + Real(from_centre[corner])) / where(is_y, image_height, image_width)
        boxes[row, column, corner] = where(scalars["clip"] > 0, smaller(1.0, larger(0.0, value)), value).expr
        variances[row, column, corner] = variance[corner]
    return 0
