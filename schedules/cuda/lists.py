"""Lists of candidates on a GPU.

A candidate's *code* is an int64, with its key above its number. No two of an image are equal, so whatever order
threads find them in, they sort into one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, cast, let
from tvm_detops.kernels.overlaps import GroupedBox
from tvm_detops.kernels.real import Real

FIRST_CODE, LAST_CODE = T.int64(-(2**63 - 1)), T.int64(2**63 - 1)  # no candidate has either


def pack(high: Expr, low: Expr) -> Expr:
    return let(cast(high, "int64") * T.int64(1 << 32) + cast(low, "int64"))


def key_of(code: Expr) -> Expr:
    return let(cast(code >> 32, "int32"))


def number_of(code: Expr) -> Expr:
    return let(cast(code, "int32"))


class PerImage:
    """Scratch with a list for each image. `start` gives an image's first entry."""

    def __init__(self, frame: Frame, dtype: str, total: Expr, start: Callable[[Expr], Expr]) -> None:
        self._all, self._start = frame.scratch(dtype, total), start

    def of(self, image: Expr) -> Array:
        offset = cast(self._start(image), "uint64") * T.uint64(np.dtype(self._all.dtype).itemsize)
        return Array.at_address(self._all.address + offset, self._all.dtype, (1,))


class CandidateSoA(NamedTuple):
    """Candidates with their boxes, a field to an array, so that neighbouring threads read neighbouring addresses."""

    codes: Array
    sides: tuple[Array, ...]
    groups: Array | None

    @classmethod
    def made_by(cls, make: Callable[[str], Array], group_dtype: str | None, precision: str) -> "CandidateSoA":
        return cls(make("int64"), tuple(make(precision) for _ in range(4)), make(group_dtype) if group_dtype else None)

    def group(self, at: Expr) -> Expr:
        return let(self.groups[at]) if self.groups else 0

    def box(self, at: Expr) -> Box:
        return Box(*(Real(side[at]) for side in self.sides))

    def load(self, at: Expr) -> GroupedBox:
        return GroupedBox(self.box(at), self.group(at) if self.groups else None)

    def store(self, at: Expr, code: Expr, grouped: GroupedBox) -> None:
        self.codes[at] = code
        for side, value in zip(self.sides, grouped.box, strict=True):
            side[at] = value.expr
        if self.groups:
            self.groups[at] = grouped.group


class PerImageSoA:
    """One for each image."""

    def __init__(self, make: Callable[[str], PerImage], group_dtype: str | None, precision: str) -> None:
        self.codes, self._sides = make("int64"), [make(precision) for _ in range(4)]
        self._groups = make(group_dtype) if group_dtype else None

    def of(self, image: Expr) -> CandidateSoA:
        groups = self._groups.of(image) if self._groups else None
        return CandidateSoA(self.codes.of(image), tuple(side.of(image) for side in self._sides), groups)
