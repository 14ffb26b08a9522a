"""x86's primitives, from SSE4.2 to AVX-512."""

from tvm_detops.kernels.ir import Expr, lane_count
from tvm_detops.schedules.llvm import PortablePrimitives, mask_as_bits


class X86Primitives(PortablePrimitives):
    def lane_bits(self, mask: Expr) -> Expr:
        """One movmsk or kmov."""
        return super().lane_bits(mask) if lane_count(mask) == 1 else mask_as_bits(mask)
