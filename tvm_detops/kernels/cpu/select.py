"""select: the candidates whose scores pass, in the order of their numbers."""

from tvm_detops.kernels.cpu.candidates import Candidates
from tvm_detops.kernels.cpu.primitives import CpuSchedule
from tvm_detops.kernels.cpu.scan_flat import FlatScan
from tvm_detops.kernels.cpu.scan_logits import LogitScan
from tvm_detops.kernels.cpu.scan_rows import scan_rows
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources.base import BestOfRows, FlatScores, Scores


def select(scores: Scores, image: Expr, frame: Frame, schedule: CpuSchedule) -> Candidates:
    found, lowest = Candidates(frame, scores.capacity), Real(frame.scalars["lowest_score"])
    for run in scores.runs(image):
        if isinstance(run, FlatScores):
            FlatScan(run, lowest, found, frame, schedule).scan()
        elif isinstance(run, BestOfRows):
            scan_rows(run, lowest, found, schedule)
        else:
            LogitScan(run, scores.classes, lowest, found, frame, schedule).scan()
    return found
