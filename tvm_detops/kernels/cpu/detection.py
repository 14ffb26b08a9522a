"""Lowers a detection plan for a CPU.

A stage is a Python generator that emits TIR, and its consumer's code lands where it yields. So the stages below make
one loop nest, with no buffer between them longer than a batch.
"""

from tvm_detops.kernels.cpu.decode import decode
from tvm_detops.kernels.cpu.order import order
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.cpu.select import select
from tvm_detops.kernels.cpu.suppress import suppress
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, loop, when
from tvm_detops.kernels.outputs import open_output
from tvm_detops.kernels.sources import open_source
from tvm_detops.spec.plans import DetectionPlan


def detect(plan: DetectionPlan, schedule: CpuSchedule, frame: Frame) -> Expr:
    source, total = open_source(plan.source, frame), Cell(0)
    output = open_output(plan.output, frame, source)
    with loop(source.images) as image:
        count = Cell(0)
        ranked = order(select(source, image, frame, schedule), frame.scalars["top_k"], frame, schedule)
        for kept in suppress(decode(ranked, source, image, frame, schedule), count, source, frame, schedule):
            output.write(image, kept)
        frame.arrays["counts"][image] = count.value
        total.value += count.value
        with when(frame.scalars["padded"] > 0), loop(frame.size("rows") - count.value) as unused:
            output.clear(image, count.value + unused)
    return total.value
