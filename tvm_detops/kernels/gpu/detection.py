"""Lowers plain greedy NMS, of one image or with rows for each, for a GPU. Sources and tables are the CPU's own."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import nan_first_key
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.gpu.primitives import GpuSchedule, Worker, launch, register
from tvm_detops.kernels.ir import Array, Expr, break_if, cast, let, loop, when
from tvm_detops.kernels.real import Real, where
from tvm_detops.kernels.rivals import Rival, Rivals, Rule
from tvm_detops.kernels.sources import Source, open_source
from tvm_detops.kernels.sources.base import FlatScores, Run
from tvm_detops.kernels.sources.scoring import Weight
from tvm_detops.kernels.table import Kept, Table
from tvm_detops.spec.plans.detection import DetectionPlan


class Candidates(NamedTuple):
    counts: Array  # [images]
    packed: Array  # [images, capacity]: the key above the number, so that no two are equal, whatever their order


def detect(plan: DetectionPlan, schedule: GpuSchedule, frame: Frame) -> Expr:
    frame.is_for_gpu = True
    source = open_source(plan.source, frame)
    ranked = order(select(source, frame, schedule), source, frame, schedule)
    suppress(ranked, source, Table(plan.table, frame, source), frame, schedule)
    return 0


def select(source: Source, frame: Frame, schedule: GpuSchedule) -> Candidates:
    """A thread for each anchor. Candidates arrive in any order."""
    found = Candidates(
        frame.scratch("int32", source.scores.images),
        frame.scratch("int64", source.scores.images, source.scores.capacity),
    )
    with launch(1, source.scores.images, schedule) as worker, worker.share(source.scores.images) as image:
        found.counts[image] = 0
    with launch(source.scores.images, source.scores.anchors, schedule) as worker:
        lowest = Real(frame.scalars["lowest_score"])
        for run in source.scores.runs(worker.image):
            with worker.share(run.length) as position:
                first_number = let((run.first + position) * source.scores.classes)
                for score, label in _passing(run, position, lowest):
                    slot = let(schedule.primitives.take_slot(found.counts, worker.image))
                    key = cast(nan_first_key(score), "int64")
                    found.packed[worker.image, slot] = (key << 32) + first_number + label
    return found


def _passing(run: Run, anchor: Expr, lowest: Real) -> Iterator[tuple[Real, Expr]]:
    """The score and class of each candidate of one anchor."""
    if isinstance(run, FlatScores):
        score = run.scores[run.start + anchor]
        with when((score >= lowest) | (run.keeps_nan & T.Not(score >= -math.inf))):
            yield score, 0
        return
    scoring, best, best_label = run.scoring, register(-1.0), register(0)
    assert run.objectness and run.iou and scoring.allowed
    objectness = scoring.activated(run.objectness.read(anchor))
    objectness = where(scoring.iou_factor > 0.0, scoring.with_iou(objectness, run.iou.read(anchor)), objectness)
    with when(objectness >= lowest):
        with loop(scoring.columns) as label:
            score = scoring.score(run.classes.read(anchor, label), Weight(objectness))
            with when(scoring.is_multi_label & (score >= lowest) & (scoring.allowed[label] > 0)):
                yield score, label
            with when(score > Real(best.value)):
                best.value, best_label.value = score.expr, label
        is_reported = (Real(best.value) >= lowest) & (scoring.allowed[best_label.value] > 0)
        with when(T.Not(scoring.is_multi_label) & is_reported):
            yield Real(best.value), best_label.value


def order(found: Candidates, source: Source, frame: Frame, schedule: GpuSchedule) -> Candidates:
    """Each candidate counts those that are better, which gives its place. The work is quadratic."""
    ranked = Candidates(found.counts, frame.scratch("int64", *found.packed.shape))
    with launch(source.scores.images, source.scores.capacity, schedule) as worker:
        count = let(found.counts[worker.image])
        with worker.share(count) as slot:
            own, better = let(found.packed[worker.image, slot]), register(0)
            with loop(count) as other:
                better.value += cast(found.packed[worker.image, other] < own, "int32")
            ranked.packed[worker.image, better.value] = own
    return ranked


def suppress(ranked: Candidates, source: Source, table: Table, frame: Frame, schedule: GpuSchedule) -> None:
    """A block for each image. Its threads all decode the next candidate, and share out the kept boxes."""
    rows, primitives = frame.size("rows"), schedule.primitives
    kept_boxes = Rivals(frame, source.scores.images, table.capacity, source.scores.group_dtype)
    with launch(source.scores.images, 1, schedule) as worker:
        image, kept, rule = worker.image, register(0), Rule(Real(frame.scalars["iou_threshold"]))
        with loop(T.min(ranked.counts[image], frame.scalars["top_k"])) as rank:
            break_if(kept.value >= table.capacity)
            key, number = (let(cast(ranked.packed[image, rank] >> shift, "int32")) for shift in (32, 0))
            candidate, hits = _decode(source, image, number), register(0)
            with worker.share(let(kept.value)) as slot:
                hits.value += cast(kept_boxes.load(slot, image).suppresses(candidate, rule), "int32")
            with when(T.Not(primitives.any_thread(hits.value > 0))):
                with when(worker.rank < 1):
                    kept_boxes.store(candidate, kept.value, image)
                    table.write(image * rows + kept.value, image, Kept(key, number, candidate.box))
                kept.value += 1
                primitives.barrier()
        _finish(worker, let(kept.value), table, frame)


def _decode(source: Source, image: Expr, number: Expr) -> Rival:
    box = source.boxes.decode(image, [Real(value) for value in source.boxes.fetch(image, number)])
    return Rival(box, let(source.scores.group(number)) if source.scores.group_dtype else None)


def _finish(worker: Worker, kept: Expr, table: Table, frame: Frame) -> None:
    with when(worker.rank < 1):
        table.set_count(worker.image, kept)
    with when(frame.scalars["padded"] > 0), worker.share(frame.size("rows") - kept) as unused:
        table.clear(worker.image * frame.size("rows") + kept + unused)
