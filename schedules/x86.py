"""x86's primitives, from SSE4.2 to AVX-512."""

from tvm import tirx

from tvm_detops.kernels.ir import Expr, cast, lane_count
from tvm_detops.schedules.llvm import PortablePrimitives


class X86Primitives(PortablePrimitives):
    def lane_bits(self, mask: Expr) -> Expr:
        """One movmskps or kmov. `T.reinterpret` refuses a vector of bools, so this calls its intrinsic."""
        lanes = lane_count(mask)
        if lanes == 1:
            return super().lane_bits(mask)
        return cast(tirx.call_intrin(f"uint{lanes}", "tirx.reinterpret", mask), "int32")
