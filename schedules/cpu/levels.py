"""Sorts boxes by the level of a feature pyramid that suits their size."""

from tvm_detops.kernels.boxes import Box
from tvm_detops.kernels.control import loop, vectors_and_tail
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import cast, let
from tvm_detops.kernels.real import Real, clamp, log2, sqrt
from tvm_detops.schedules.cpu.candidates import SLACK, Candidates, CountingSort
from tvm_detops.schedules.cpu.context import CpuSchedule


def sort_by_level(schedule: CpuSchedule, frame: Frame) -> None:
    count, levels = frame.size("boxes"), frame.size("levels")
    boxes, counts = frame.arrays["boxes"], frame.arrays["counts"]
    lowest, refer_level, refer_scale, offset = (
        Real(frame.scalars[name]) for name in ("min_level", "refer_level", "refer_scale", "pixel_offset")
    )
    scattered = Candidates(frame, count)
    sorter = CountingSort(scattered, levels, frame, schedule.lanes)
    for at in vectors_and_tail(count, schedule.lanes):
        side = sqrt(Box(*(Real(boxes[at.positions, corner]) for corner in range(4))).paddle_area(offset))
        level = clamp(log2(side / refer_scale + 1e-6) + refer_level, lowest, lowest + Real(levels - 1))
        index = let(cast(level.expr, "int32") - cast(lowest.expr, "int32"))
        sorter.keys[at], sorter.numbers[at], sorter.bucket[at] = index, at.positions, levels - 1 - index
    sorter.scatter(SLACK, count, levels)
    with loop(levels * frame.size("images")) as index:
        counts[index] = 0
    with loop(count) as place:
        number = let(scattered.numbers[SLACK + place])
        for corner in range(4):
            frame.arrays["sorted"][place, corner] = boxes[number, corner]
        frame.arrays["places"][number] = place
        counts[scattered.keys[SLACK + place], frame.arrays["image_of"][number]] += 1
