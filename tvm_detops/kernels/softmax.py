"""Softmax's denominator. Float addition does not reassociate, so every back end adds in the order that is set here."""

import operator
from collections.abc import Callable

from tvm_detops.kernels.ir import Cell, Expr, fold_halves, loop, spread, vectors
from tvm_detops.kernels.real import Real, exp

PARTS = 8


class PlaneSum:
    """Where channels come first: class after class. Each lane is an anchor."""

    def __init__(self, lanes: int) -> None:
        self._total = Cell(spread(0.0, lanes))

    def add(self, columns: Expr, read: Callable[[Expr], Real], peak: Cell) -> None:
        with loop(columns) as column:
            self._total.value = (self.total() + exp(read(column) - Real(peak.value))).expr

    def total(self) -> Real:
        return Real(self._total.value)


class RowSum:
    """Where channels come last: every eighth class in one part, and then half of the parts against the other half.

    Each lane is a part. `read` gives that many lanes from a column on, with minus infinity past the last one.
    """

    def __init__(self, lanes: int) -> None:
        self._parts = {first: Cell(spread(0.0, lanes)) for first in range(0, PARTS, lanes)}

    def add(self, columns: Expr, read: Callable[[Expr], Real], peak: Cell) -> None:
        with vectors(columns, PARTS) as at:
            for first, part in self._parts.items():
                part.value = (Real(part.value) + exp(read(at.start + first) - Real(peak.value))).expr

    def total(self) -> Real:
        parts = [part.value for part in self._parts.values()]
        while half := len(parts) // 2:
            parts = [(Real(low) + Real(high)).expr for low, high in zip(parts[:half], parts[half:], strict=True)]
        return Real(fold_halves(operator.add, parts[0]))
