"""Lowers a detection plan for a GPU. Sources, box arithmetic and outputs are the CPU's own."""

from collections.abc import Iterator
from typing import NamedTuple

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.candidates import score_key
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.gpu.primitives import GpuSchedule, Worker, launch, register
from tvm_detops.kernels.ir import Array, Expr, Lanes, break_if, cast, let, loop, when
from tvm_detops.kernels.outputs import Kept, Output, open_output
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.rivals import Rival, Rivals
from tvm_detops.kernels.sources import ClassScores, SingleScores, Source, open_source
from tvm_detops.spec.plans import DetectionPlan


class Candidates(NamedTuple):
    counts: Array  # [images]
    packed: Array  # [images, capacity]: the key above the number, so that no two are equal, whatever their order


def detect(plan: DetectionPlan, schedule: GpuSchedule, frame: Frame) -> Expr:
    source = open_source(plan.source, frame)
    ranked = order(select(source, frame, schedule), source, frame, schedule)
    suppress(ranked, source, open_output(plan.output, frame, source), frame, schedule)
    return 0


def select(source: Source, frame: Frame, schedule: GpuSchedule) -> Candidates:
    """A thread for each anchor. Candidates arrive in any order."""
    found = Candidates(frame.scratch("int32", source.images), frame.scratch("int64", source.images, source.capacity))
    with launch(1, source.images, schedule) as worker, worker.share(source.images) as image:
        found.counts[image] = 0
    with launch(source.images, source.anchors, schedule) as worker:
        lowest = Real(frame.scalars["lowest_score"])
        for run in source.runs(worker.image):
            with worker.share(run.length) as position:
                first_number = let((run.first + position) * source.classes)
                for score, label in _passing(run, Lanes(position, 1), source.classes, lowest):
                    slot = let(schedule.primitives.take_slot(found.counts, worker.image))
                    found.packed[worker.image, slot] = (cast(score_key(score), "int64") << 32) + first_number + label
    return found


def _passing(run: SingleScores | ClassScores, at: Lanes, classes: Expr, lowest: Real) -> Iterator[tuple[Real, Expr]]:
    """The score and class of each candidate of one anchor."""
    if isinstance(run, SingleScores):
        with when((score := run.score(at)) >= lowest):
            yield score, 0
        return
    objectness, best, best_label = run.objectness(run.objectness_logit(at)), register(-1.0), register(0)
    with when(objectness >= lowest):
        with loop(classes) as label:
            score = run.score(objectness, run.class_logit(at, label))
            with when(run.multi_label & (score >= lowest)):
                yield score, label
            with when(score > Real(best.value)):
                best.value, best_label.value = score.expr, label
        with when(T.Not(run.multi_label) & (Real(best.value) >= lowest)):
            yield Real(best.value), best_label.value


def order(found: Candidates, source: Source, frame: Frame, schedule: GpuSchedule) -> Candidates:
    """Each candidate counts those that are better, which gives its place. The work is quadratic."""
    ranked = Candidates(found.counts, frame.scratch("int64", *found.packed.shape))
    with launch(source.images, source.capacity, schedule) as worker:
        count = let(found.counts[worker.image])
        with worker.share(count) as slot:
            own, better = let(found.packed[worker.image, slot]), register(0)
            with loop(count) as other:
                better.value += cast(found.packed[worker.image, other] < own, "int32")
            ranked.packed[worker.image, better.value] = own
    return ranked


def suppress(ranked: Candidates, source: Source, output: Output, frame: Frame, schedule: GpuSchedule) -> None:
    """A block for each image. Its threads all decode the next candidate, and share out the kept boxes."""
    rows, primitives = frame.size("rows"), schedule.primitives
    kept_boxes = Rivals(frame, source.images, T.min(rows, source.capacity), source.group_dtype)
    with launch(source.images, 1, schedule) as worker:
        image, kept, threshold = worker.image, register(0), Real(frame.scalars["iou_threshold"])
        with loop(T.min(ranked.counts[image], frame.scalars["top_k"])) as rank:
            break_if(kept.value >= rows)
            key, number = (let(cast(ranked.packed[image, rank] >> shift, "int32")) for shift in (32, 0))
            candidate, hits = _decode(source, image, number), register(0)
            with worker.share(let(kept.value)) as slot:
                hits.value += cast(kept_boxes.load(slot, image).suppresses(candidate, threshold), "int32")
            with when(T.Not(primitives.any_thread(hits.value > 0))):
                with when(worker.rank < 1):
                    kept_boxes.store(candidate, kept.value, image)
                    output.write(image, Kept(kept.value, key, number, candidate.box))
                kept.value += 1
                primitives.barrier()
        _finish(worker, let(kept.value), output, frame)


def _decode(source: Source, image: Expr, number: Expr) -> Rival:
    box = source.decode([Real(value) for value in source.fetch(image, number)])
    return Rival(box, let(source.group(number)) if source.group_dtype else None)


def _finish(worker: Worker, kept: Expr, output: Output, frame: Frame) -> None:
    with when(worker.rank < 1):
        frame.arrays["counts"][worker.image] = kept
    with when(frame.scalars["padded"] > 0), worker.share(frame.size("rows") - kept) as unused:
        output.clear(worker.image, kept + unused)
