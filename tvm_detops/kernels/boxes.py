"""Box arithmetic, written once for one box, a vector of boxes and a GPU thread."""

from collections.abc import Sequence
from typing import NamedTuple

from tvm_detops.kernels.ir import Expr, pick
from tvm_detops.kernels.real import Real, exp, larger, smaller, where


class Box(NamedTuple):
    x1: Real
    y1: Real
    x2: Real
    y2: Real

    @classmethod
    def around(cls, x: Real, y: Real, width: Real, height: Real) -> "Box":
        half_width, half_height = width * 0.5, height * 0.5
        return cls(x - half_width, y - half_height, x + half_width, y + half_height)

    @classmethod
    def pick(cls, position: Expr, options: Sequence["Box"]) -> "Box":
        return cls(*(Real(pick(position, [value.expr for value in side])) for side in zip(*options, strict=True)))

    @classmethod
    def in_format(cls, values: Sequence[Real], position: Expr, formats: Sequence[str]) -> "Box":
        """From four values in the format that has this position."""
        x, y, third, fourth = values
        forms = {
            "xyxy": lambda: cls(*values),
            "xywh": lambda: cls(x, y, x + third, y + fourth),
            "cxcywh": lambda: cls.around(*values),
            # Each value appears once even if it is NaN, so that such a box still overlaps nothing.
            "opposite_corners": lambda: cls(smaller(third, x), smaller(fourth, y), larger(x, third), larger(y, fourth)),
        }
        return cls.pick(position, [forms[name]() for name in formats])

    def width(self) -> Real:
        return self.x2 - self.x1

    def height(self) -> Real:
        return self.y2 - self.y1

    def area(self) -> Real:
        return self.width() * self.height()

    def intersection(self, other: "Box") -> "Box":
        """Flipped if there is none."""
        return Box(*map(larger, self[:2], other[:2]), *map(smaller, self[2:], other[2:]))

    def shared_area(self, other: "Box") -> Real:
        shared = self.intersection(other)
        return larger(shared.width(), 0.0) * larger(shared.height(), 0.0)

    def is_apart_from(self, other: "Box") -> Expr:
        """Strictly. It never holds by a NaN."""
        return (other.x1 > self.x2) | (other.x2 < self.x1) | (other.y1 > self.y2) | (other.y2 < self.y1)

    def paddle_area(self, offset: Real) -> Real:
        is_flipped = (self.x2 < self.x1) | (self.y2 < self.y1)
        return where(is_flipped, 0.0, (self.width() + offset) * (self.height() + offset))


def moved(prior: Box, deltas: Sequence[Real]) -> Box:
    """The prior with its centre shifted by (dx, dy) of its size, and its size scaled by exp(dw, dh)."""
    dx, dy, dw, dh = deltas
    width, height, x, y = prior.width(), prior.height(), (prior.x1 + prior.x2) * 0.5, (prior.y1 + prior.y2) * 0.5
    return Box.around(x + dx * width, y + dy * height, exp(dw) * width, exp(dh) * height)


def paddle_centre_and_size(prior: Box, offset: Real) -> tuple[Real, Real, Real, Real]:
    width, height = prior.width() + offset, prior.height() + offset
    return prior.x1 + width * 0.5, prior.y1 + height * 0.5, width, height


def paddle_moved(prior: Box, deltas: Sequence[Real], offset: Real) -> Box:
    """As `moved`, for boxes whose last pixel is inside them if `offset` is 1, and with Paddle's roundings."""
    (dx, dy, dw, dh), (x, y, width, height) = deltas, paddle_centre_and_size(prior, offset)
    box = Box.around(dx * width + x, dy * height + y, exp(dw) * width, exp(dh) * height)
    return Box(box.x1, box.y1, box.x2 - offset, box.y2 - offset)


def yolo_centre(offset: Real, cell: Real, scale_x_y: Real) -> Real:
    """One coordinate of an anchor-based box's centre, in cells, from the sigmoid of its logit."""
    return cell + offset * scale_x_y - (scale_x_y - 1.0) * 0.5
