"""Primitives in LLVM's portable intrinsics, which it maps to each CPU's own instructions."""

import operator
from typing import Literal

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Expr, cast, choose, element_type, lane_count
from tvm_detops.kernels.real import Operation


def fenced(operation: Operation, left: Expr, right: Expr) -> Expr:
    """The fence costs no instruction. Neither TVM nor LLVM rewrites or fuses across it."""
    result = getattr(operator, operation)(left, right)
    return T.call_llvm_pure_intrin(result.ty, "llvm.arithmetic.fence", result)


class PortablePrimitives:
    def any_lane(self, mask: Expr) -> Expr:
        return mask if lane_count(mask) == 1 else T.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", mask)

    def lane_bits(self, mask: Expr) -> Expr:
        lanes = lane_count(mask)
        if lanes == 1:
            return cast(mask, "int32")
        return self.reduce("add", choose(mask, T.Broadcast(T.int32(1), lanes) << T.Ramp(0, 1, lanes), 0))

    def lowest_bit(self, bits: Expr) -> Expr:
        return T.call_llvm_pure_intrin("int32", "llvm.cttz", bits, T.bool(True))

    def reduce(self, operation: Literal["min", "max", "add"], vector: Expr) -> Expr:
        if element_type(vector) == "float32":
            return T.call_llvm_pure_intrin("float32", f"llvm.vector.reduce.f{operation}", T.float32(0), vector)
        name = {"min": "smin", "max": "smax", "add": "add"}[operation]
        return T.call_llvm_pure_intrin("int32", f"llvm.vector.reduce.{name}", vector)
