"""Box arithmetic, written once for one box, a vector of boxes and a GPU thread."""

from typing import NamedTuple

from tvm_detops.kernels.ir import Array, Expr
from tvm_detops.kernels.real import Number, Real, exp, larger, sigmoid, smaller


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
    def load(cls, sides: Array, at: Expr, *outer: Expr) -> "Box":
        """From an array of shape [..., 4, boxes]."""
        return cls(*(Real(sides[(*outer, side, at)]) for side in range(4)))

    def store(self, sides: Array, at: Expr, *outer: Expr) -> None:
        for side, value in enumerate(self):
            sides[(*outer, side, at)] = value.expr

    def width(self) -> Real:
        return self.x2 - self.x1

    def height(self) -> Real:
        return self.y2 - self.y1

    def area(self) -> Real:
        return self.width() * self.height()

    def overlap(self, other: "Box") -> "Box":
        """Flipped if there is none."""
        return Box(*map(larger, self[:2], other[:2]), *map(smaller, self[2:], other[2:]))

    def iou(self, other: "Box") -> Real:
        """Zero or NaN, and so above no threshold, if either box is flipped, empty, infinite or holds a NaN."""
        overlap = self.overlap(other)
        shared = larger(overlap.width(), 0.0) * larger(overlap.height(), 0.0)
        return shared / (self.area() + other.area() - shared)


def yolo_centre(logit: Real, cell: Real, scale_x_y: Real) -> Real:
    """One coordinate of an anchor-based box's centre, in cells."""
    return cell + sigmoid(logit) * scale_x_y - (scale_x_y - 1.0) * 0.5


def yolo_side(logit: Real, anchor_side: Number) -> Real:
    return exp(logit) * anchor_side
