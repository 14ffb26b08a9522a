"""Loop schedules of the dense stages, which all CPUs share."""

from typing import Any

from tvm import s_tir

from tvm_detops.schedules.spaces import Knobs


def _loops(schedule: s_tir.Schedule, block: str) -> Any:
    return schedule.get_loops(schedule.get_sblock(block))


def _vectorise(schedule: s_tir.Schedule, loop: Any, lanes: int) -> tuple[Any, Any]:
    outer, inner = schedule.split(loop, [None, lanes])
    schedule.vectorize(inner)
    # Splits off the tail. Without it, the bounds check on a symbolic extent makes the whole loop scalar.
    schedule.annotate(outer, "pragma_loop_partition_hint", 1)
    return outer, inner


def _unroll(schedule: s_tir.Schedule, loop: Any, times: int) -> None:
    if times > 1:
        schedule.annotate(loop, "unroll_factor", times)


def schedule_yolo_decode(knobs: Knobs, function: Any) -> Any:
    """Scores are a transpose: the head runs along the cells, and the output along the classes.

    With many classes a vector gathers one anchor's logits and stores them whole, so a dropped anchor costs only its
    zeros. With few, a vector loads neighbouring cells whole and scatters the scores.
    """
    schedule = s_tir.Schedule(function)
    for block in ("confidences", "boxes"):
        _vectorise(schedule, _loops(schedule, block)[-1], knobs["cell_lanes"])
    *_, cells, classes = _loops(schedule, "scores")
    if "class_lanes" in knobs:
        if knobs["cell_tile"] > 1:
            _, cells = schedule.split(cells, [None, knobs["cell_tile"]])
        class_blocks, _ = _vectorise(schedule, classes, knobs["class_lanes"])
        if knobs["cell_tile"] > 1:
            schedule.reorder(class_blocks, cells)
    else:
        _, cell_lanes = _vectorise(schedule, cells, knobs["cell_lanes"])
        schedule.reorder(classes, cell_lanes)
    return schedule.mod["main"]


def schedule_priors(knobs: Knobs, function: Any) -> Any:
    schedule = s_tir.Schedule(function)
    schedule.vectorize(_loops(schedule, "shapes")[-1])
    _vectorise(schedule, _loops(schedule, "priors")[-1], knobs["lanes"])
    return schedule.mod["main"]
