"""float32 arithmetic that gives the same bits on every target, for scalars, vectors and GPU threads alike.

TVM rewrites float expressions as if they were real numbers, and LLVM and nvcc fuse multiply with add. Either can move
an IoU across its threshold. So each operation on a `Real` goes through the target's own rounding primitive.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Expr, cast, choose, lane_count, let, reinterpret, spread

Operation: TypeAlias = Literal["add", "sub", "mul", "truediv"]
Rounding: TypeAlias = Callable[[Operation, Expr, Expr], Expr]
Number: TypeAlias = "Real | float"

_rounding: ContextVar[Rounding] = ContextVar("rounding")


@contextmanager
def rounding_by(primitive: Rounding) -> Iterator[None]:
    token = _rounding.set(primitive)
    try:
        yield
    finally:
        _rounding.reset(token)


def _operands(left: Number, right: Number) -> list[Expr]:
    values = [value.expr if isinstance(value, Real) else float(value) for value in (left, right)]
    return [spread(value, max(map(lane_count, values))) for value in values]


def _apply(operation: Operation, left: Number, right: Number) -> "Real":
    return Real(_rounding.get()(operation, *_operands(left, right)))


class Real:
    """A float32 value, evaluated where it is made. Comparisons give TIR conditions, which are false for NaN."""

    def __init__(self, value: Expr) -> None:
        self.expr = let(cast(value, "float32"))

    @property
    def bits(self) -> Expr:
        return reinterpret(self.expr, "int32")

    @classmethod
    def from_bits(cls, bits: Expr) -> "Real":
        return cls(reinterpret(bits, "float32"))

    def __add__(self, other: Number) -> "Real":
        return _apply("add", self, other)

    def __sub__(self, other: Number) -> "Real":
        return _apply("sub", self, other)

    def __rsub__(self, other: float) -> "Real":
        return _apply("sub", other, self)

    def __mul__(self, other: Number) -> "Real":
        return _apply("mul", self, other)

    def __truediv__(self, other: Number) -> "Real":
        return _apply("truediv", self, other)

    def __rtruediv__(self, other: float) -> "Real":
        return _apply("truediv", other, self)

    def __neg__(self) -> "Real":
        return Real.from_bits(self.bits ^ T.int32(-(2**31)))

    def __abs__(self) -> "Real":
        return Real.from_bits(self.bits & 0x7FFFFFFF)

    def __gt__(self, other: Number) -> Expr:
        return T.GT(*_operands(self, other))

    def __ge__(self, other: Number) -> Expr:
        return T.GE(*_operands(self, other))

    def __lt__(self, other: Number) -> Expr:
        return T.LT(*_operands(self, other))


def where(condition: Expr, if_true: Number, if_false: Number) -> Real:
    return Real(choose(condition, *_operands(if_true, if_false)))


def larger(first: Number, second: Number) -> Real:
    """The second, if either is NaN. Written as a comparison, because each target's own maximum treats NaN its way."""
    return where(T.GT(*_operands(first, second)), first, second)


def smaller(first: Number, second: Number) -> Real:
    """The second, if either is NaN."""
    return where(T.LT(*_operands(first, second)), first, second)


def clamp(value: Real, lowest: Number, highest: Number) -> Real:
    """NaN becomes `lowest`."""
    return smaller(larger(value, lowest), highest)


def sqrt(value: Real) -> Real:
    return Real(T.sqrt(value.expr))


# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH = round(math.log(2) * 4096) / 4096
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits


def _polynomial(variable: Real, coefficients: list[float]) -> Real:
    """Highest power first."""
    total = variable * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * variable + coefficient
    return total


def exp(x: Real) -> Real:
    """Within one unit in the last place, in vector code. Overflows, underflows and passes NaN on as libm does."""
    x = smaller(89.0, larger(-104.0, x))
    shifted = x * math.log2(math.e) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(power) for power in range(7, 1, -1)])
    mantissa = series * (rest * rest) + rest + 1.0
    # 2 ** twos as two factors, since it may itself lie outside float32.
    exponent = let((shifted.bits << 23) >> 23)
    half = let(exponent >> 1)
    return mantissa * Real.from_bits((half + 127) << 23) * Real.from_bits((exponent - half + 127) << 23)


def sigmoid(x: Real) -> Real:
    return 1.0 / (exp(-x) + 1.0)


def log(x: Real) -> Real:
    """For finite x >= 0, or NaN."""
    is_tiny = x < 2.0**-126
    bits = where(is_tiny, x * 2.0**24, x).bits
    exponent = let((bits - 0x3F3504F3) >> 23)  # those are the bits of the root of 1/2, where the mantissa starts
    mantissa = Real.from_bits(bits - (exponent << 23))
    twos = Real(exponent - choose(is_tiny, 24, 0))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / power for power in range(9, 0, -2)])
    return where(x > 0.0, twos * _LN2_LOW + series + twos * _LN2_HIGH, where(x >= 0.0, -math.inf, x))


def power(base: Real, exponent: Real) -> Real:
    """For base and exponent in [0, 1]. Anything to the power 0 is 1, NaN included, as in C."""
    return where(exponent > 0.0, exp(exponent * log(base)), 1.0)
