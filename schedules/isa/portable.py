"""Primitives in LLVM's portable intrinsics, which it maps to each CPU's own instructions."""

import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.function import CACHE_LINE
from tvm_detops.kernels.ir import Array, Expr, Lanes, cast, choose, element_type, fold_halves, lane_count, let
from tvm_detops.kernels.real import Operation


def fenced(operation: Operation, left: Expr, right: Expr) -> Expr:
    """The fence costs no instruction. Neither TVM nor LLVM rewrites or fuses across it."""
    result = getattr(operator, operation)(left, right)
    return T.call_llvm_pure_intrin(result.ty, "llvm.arithmetic.fence", result)


def mask_as_bits(mask: Expr) -> Expr:
    """`T.reinterpret` refuses a vector of bools, so this calls its intrinsic."""
    lanes = lane_count(mask)
    return cast(tirx.call_intrin(f"uint{lanes}", "tirx.reinterpret", mask), "int32" if lanes <= 16 else "int64")


class PortablePrimitives:
    has_slow_masks = False
    divides_vectors = True
    flushes_subnormals = False
    compress_lanes = 1

    def highest(self, first: Expr, second: Expr) -> Expr:
        return let(choose(first > second, first, second))

    def lowest(self, first: Expr, second: Expr) -> Expr:
        return let(choose(first < second, first, second))

    def may_reach(self, codes: Expr, cut: Expr) -> Expr:
        return codes >= cut

    def any_lane(self, mask: Expr) -> Expr:
        return mask if lane_count(mask) == 1 else T.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", mask)

    def lane_bits(self, mask: Expr) -> Expr:
        lanes = lane_count(mask)
        if lanes == 1:
            return cast(mask, "int32")
        if lanes > 16:
            return mask_as_bits(mask)
        return self.reduce("add", choose(mask, T.Broadcast(T.int32(1), lanes) << T.Ramp(0, 1, lanes), 0))

    def lowest_bit(self, bits: Expr) -> Expr:
        return cast(T.call_llvm_pure_intrin(bits.ty, "llvm.cttz", bits, T.bool(True)), "int32")

    def reduce(self, operation: Literal["min", "max", "add"], vector: Expr) -> Expr:
        dtype = element_type(vector)
        if lane_count(vector) == 1:
            return vector
        if dtype.startswith("float"):  # LLVM would add in sequence, and spend instructions on NaN, which we never pass
            return fold_halves({"min": T.min, "max": T.max, "add": operator.add}[operation], vector)
        name = operation if operation == "add" else ("u" if dtype.startswith("u") else "s") + operation
        return T.call_llvm_pure_intrin(dtype, f"llvm.vector.reduce.{name}", vector)

    def load_fours(self, array: Array, start: Expr, lanes: int) -> list[Expr]:
        mixed = let(array[Lanes(start, lanes * 4)])
        return [tirx.Shuffle([mixed], list(range(field, lanes * 4, 4))) for field in range(4)]

    def compress(self, mask: Expr, vectors: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        return let(cast(mask, "int32")), list(vectors)

    def prefetch(self, array: Array, at: Lanes, bytes_on: int = 0) -> None:
        size, how = np.dtype(array.dtype).itemsize, [*map(T.int32, (0, 3, 1))]  # to read, into every cache, as data
        for offset in range(bytes_on, bytes_on + at.count * size, CACHE_LINE):
            T.evaluate(
                T.call_llvm_intrin("void", "llvm.prefetch", T.address_of(array[at.start + offset // size]), *how)
            )
