"""Loop schedules of the dense stages, which all CPUs share."""

from typing import Any

from tvm import s_tir

from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.dense import DensePlan, PriorPlan, YoloDecodePlan


def _loops(schedule: s_tir.Schedule, block: str) -> Any:
    return schedule.get_loops(schedule.get_sblock(block))


def _vectorise(schedule: s_tir.Schedule, loop: Any, lanes: int) -> tuple[Any, Any]:
    outer, inner = schedule.split(loop, [None, lanes])
    schedule.vectorize(inner)
    # Splits off the tail. Without it, the bounds check on a symbolic extent makes the whole loop scalar.
    schedule.annotate(outer, "pragma_loop_partition_hint", 1)
    return outer, inner


def survivor_tiles(knobs: Knobs) -> dict[str, int]:
    """How many survivors each stage takes between two runs of zeros."""
    return {"boxes": 256, "scores": knobs.get("tile", 256)}


def _schedule_yolo_decode(schedule: s_tir.Schedule, knobs: Knobs) -> None:
    """Scores are a transpose: the head runs along the cells, and the output along the classes.

    With many classes a vector gathers one survivor's logits and stores them whole. With few, it holds one class of
    several survivors, and scatters them.
    """
    for block in ("confidences", "boxes"):
        _vectorise(schedule, _loops(schedule, block)[-1], knobs["lanes"])
    *_, survivors, classes = _loops(schedule, "scores")
    if "class_lanes" in knobs:
        class_vectors, _ = _vectorise(schedule, classes, knobs["class_lanes"])
        if knobs["classes_outside"]:
            schedule.reorder(class_vectors, survivors)
    else:
        survivor_vectors, survivor_lanes = _vectorise(schedule, survivors, knobs["lanes"])
        order = (classes, survivor_vectors) if knobs["classes_outside"] else (survivor_vectors, classes)
        schedule.reorder(*order, survivor_lanes)


def schedule_dense(plan: DensePlan, knobs: Knobs, function: Any) -> Any:
    schedule = s_tir.Schedule(function)
    if isinstance(plan, YoloDecodePlan):
        _schedule_yolo_decode(schedule, knobs)
    elif isinstance(plan, PriorPlan):
        _vectorise(schedule, _loops(schedule, "priors")[-1], knobs["lanes"])
    else:
        for block in schedule.get_child_blocks(schedule.get_sblock("root")):
            _vectorise(schedule, schedule.get_loops(block)[-1], knobs["lanes"])
    return schedule.mod["main"]
