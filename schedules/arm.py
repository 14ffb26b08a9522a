"""ARM's primitives. NEON has no instruction that turns a mask into bits, so the portable forms serve."""

from tvm_detops.schedules.llvm import PortablePrimitives

ArmPrimitives = PortablePrimitives
