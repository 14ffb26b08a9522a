"""One call's part of a job that several threads share. `spec/signature.py` has the protocol."""

from collections.abc import Mapping

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.ir import Expr, cast, choose, let


class Split:
    def __init__(self, scalars: Mapping[str, Expr]) -> None:
        self.part, self.parts = scalars["part"], T.max(scalars["parts"], 1)
        self.is_shared, self.is_finishing = self.parts > 1, self.part >= self.parts

    def start(self, part: Expr, count: Expr, step: int = 1) -> Expr:
        """Where a part of [0, count) begins: at a multiple of `step`, so that the last part takes what is left over."""
        steps = T.truncdiv(cast(T.truncdiv(count, step), "int64") * part, cast(self.parts, "int64"))
        return choose(part < self.parts, cast(steps, "int32") * step, count)

    def own(self, count: Expr, step: int = 1) -> tuple[Expr, Expr]:
        """The start and the length of this part, which is empty in the finishing call."""
        first = let(self.start(self.part, count, step))
        return first, let(self.start(self.part + 1, count, step) - first)
