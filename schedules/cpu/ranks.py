"""Ranks float64 scores, by a stable sort on each half of their keys in turn."""

from collections.abc import Callable

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import Ranks, key_score, score_key
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, cast, choose, let, loop
from tvm_detops.kernels.ranks import Rounding, open_ranks, unranked
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cpu.candidates import SLACK, Candidates, collect
from tvm_detops.schedules.cpu.order import order
from tvm_detops.schedules.cpu.primitives import CpuSchedule
from tvm_detops.spec.plans.detection import DetectionPlan


def narrow_scores(plan: DetectionPlan, frame: Frame, schedule: CpuSchedule) -> None:
    if plan.sorts_rounded:
        rounding = Rounding(frame)
        with loop(rounding.count) as index:
            rounding.round(index)
    else:
        _rank_scores(open_ranks(plan, frame), frame, schedule)


def _rank_scores(ranks: Ranks, frame: Frame, schedule: CpuSchedule) -> None:
    pictures, each = ranks.given.shape
    with loop(pictures) as picture:
        passing = Candidates(frame, each)
        with loop(each) as number:
            score = Real(ranks.given[picture, number])
            ranks.proxies[picture, number] = unranked(score)
            passing.put(0, number)
            passing.end.value += cast(ranks.passes(score), "int32")
        sort_by_rank(passing, lambda number: Real(ranks.given[picture, number]), picture, frame, schedule)
        with loop(passing.count) as index:
            ranks.proxies[picture, passing.numbers[SLACK + index]] = key_score(passing.keys[SLACK + index]).expr


def sort_by_rank(
    candidates: Candidates,
    score_of: Callable[[Expr], Real],
    picture: Expr,
    frame: Frame,
    schedule: CpuSchedule,
    is_decayed: bool = False,
) -> None:
    """Sorts them by the scores of their numbers, and gives each the key of its rank."""
    assert frame.ranks
    count, keys, numbers = let(candidates.count), candidates.keys, candidates.numbers
    with loop(2) as is_high:
        with loop(count) as index:
            key = score_key(score_of(numbers[SLACK + index]))
            keys[SLACK + index] = choose(is_high > 0, key >> 32, (key & T.int64(2**32 - 1)) - T.int64(2**31))
        in_order = collect(order(candidates, count, frame, schedule), candidates.capacity, frame)
        with loop(count) as index:
            numbers[SLACK + index] = in_order.numbers[SLACK + index]
    place = Cell(0)
    with loop(count) as index:
        score = score_of(numbers[SLACK + index])
        place.value = choose(score < score_of(numbers[SLACK + place.value]), index, place.value)
        keys[SLACK + index] = frame.ranks.key_for(score, picture, place.value, is_decayed)
