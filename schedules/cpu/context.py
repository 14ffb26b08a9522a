"""What the stages of one image share."""

from typing import NamedTuple

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.overlaps import Overlap
from tvm_detops.kernels.sources import Source
from tvm_detops.schedules.cpu.primitives import CpuSchedule
from tvm_detops.schedules.cpu.select.maxima import SharedMaxima


class Context(NamedTuple):
    source: Source
    overlap: Overlap
    image: Expr
    limit: Expr  # the most detections that this image may have; at least 1
    capacity: Expr  # the most that any image may have, which can size scratch
    frame: Frame
    schedule: CpuSchedule
    maxima: SharedMaxima | None
