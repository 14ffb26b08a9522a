"""Ranks float64 scores on a GPU. Blocks sort segments of their keys, and a rank is the sum of the places in those."""

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import Ranks, key_score, score_key
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, let, loop, when
from tvm_detops.kernels.ranks import Rounding, open_ranks, unranked
from tvm_detops.kernels.real import Real
from tvm_detops.schedules.cuda.order import first_not_under, sort_segment
from tvm_detops.schedules.cuda.threads import blocks_for, launch, launch_wide
from tvm_detops.schedules.isa import cuda
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.detection import DetectionPlan


def narrow_scores(plan: DetectionPlan, frame: Frame, knobs: Knobs) -> None:
    if plan.sorts_rounded:
        rounding = Rounding(frame)
        with launch_wide(knobs, 1, rounding.count) as block, block.image_group.strided(rounding.count) as index:
            rounding.round(index)
    else:
        _rank_scores(open_ranks(plan, frame), frame, knobs)


def _rank_scores(ranks: Ranks, frame: Frame, knobs: Knobs) -> None:
    (pictures, each), room = ranks.given.shape, knobs["room"]
    keys, counts = frame.scratch("int64", pictures, each), frame.scratch("int32", pictures)
    with launch_wide(knobs, 1, pictures) as block, block.image_group.strided(pictures) as picture:
        counts[picture] = 0
    with launch_wide(knobs, pictures, each) as block, block.image_group.strided(each) as number:
        score = Real(ranks.given[block.image, number])
        with when(ranks.passes(score)):
            keys[block.image, cuda.increment(counts, block.image)] = score_key(score)
    with launch(pictures, blocks_for(each, room), knobs["image_threads"]) as block:
        sort_segment(keys.after(block.image * each), counts[block.image], room, block)
    with launch_wide(knobs, pictures, each) as block, block.image_group.strided(each) as number:
        score, first, count = Real(ranks.given[block.image, number]), let(block.image * each), let(counts[block.image])
        ranks.proxies[block.image, number] = unranked(score)
        with when(ranks.passes(score)):
            key, better = score_key(score), Cell(0)
            with loop(blocks_for(count, room)) as segment:
                start = let(first + segment * room)
                better.value += first_not_under(keys, start, T.min(start + room, first + count), key) - start
            ranks.proxies[block.image, number] = key_score(ranks.key_for(score, block.image, better.value)).expr
