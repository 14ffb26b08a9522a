"""Operators with one result for each pair of a row and a column."""

import math
from collections.abc import Iterator

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.boxes import Box, moved, paddle_centre_and_size, paddle_moved
from tvm_detops.kernels.control import either
from tvm_detops.kernels.dense.blocks import dense_body, stage
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, Expr, choose, let
from tvm_detops.kernels.real import Real, larger, log, smaller, where
from tvm_detops.kernels.storage import open_stored
from tvm_detops.spec.plans.dense import CoderPlan, IouPlan, TransformPlan
from tvm_detops.spec.plans.sources import BOX_FORMATS

FEWEST_COLUMNS_FOR_A_VECTOR = 16
AREA = 4  # the row under the four sides


def _each_pair(frame: Frame, rows: Expr, columns: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Emits the body twice. A block's last axis is the one for vectors: the columns, unless there are few."""
    first, rows = frame.own(rows)
    for is_wide in either(columns >= FEWEST_COLUMNS_FOR_A_VECTOR):
        with stage("wide", rows, columns) if is_wide else stage("narrow", columns, rows) as (outer, inner):
            yield (first + outer, inner) if is_wide else (first + inner, outer)


def _four(array: Array, *row: Expr) -> list[Real]:
    return [Real(array[(*row, field)]) for field in range(4)]


@dense_body.register
def transform(plan: TransformPlan, frame: Frame) -> None:
    rows, columns = frame.size("rows"), T.truncdiv(frame.size("values"), 4)
    priors, sizes = (open_stored(frame, name, plan.coordinates) for name in ("priors", "image_sizes"))
    deltas = open_stored(frame, "deltas", plan.storage).reshaped(rows, columns, 4)
    boxes = open_stored(frame, "boxes", plan.coordinates, like="priors").reshaped(rows, columns, 4)
    for row, column in _each_pair(frame, rows, columns):
        box = moved(Box(*(priors[row, side] for side in range(4))), [deltas[row, column, field] for field in range(4)])
        named = let(frame.arrays["image_of"][row])
        image = let(T.max(T.min(named, frame.size("images") - 1), 0))
        for side, value in enumerate(box):
            clipped = smaller(sizes[image, 1 - side % 2], larger(0.0, value))
            boxes.array[row, column, side] = boxes.encode(where(T.EQ(image, named), clipped, math.nan))


def _variances(frame: Frame, prior: Expr) -> list[Real]:
    return _four(frame.arrays["variances"], prior * choose(frame.size("variances") > 1, 1, 0))


@dense_body.register
def code(plan: CoderPlan, frame: Frame) -> None:
    {"encode": _encode, "decode": _decode}[plan.direction](frame)


def _encode(frame: Frame) -> None:
    for row, column in _each_pair(frame, frame.size("rows"), frame.size("columns")):
        offset, box = Real(frame.scalars["pixel_offset"]), Box(*_four(frame.arrays["targets"], row))
        x, y, width, height = paddle_centre_and_size(Box(*_four(frame.arrays["priors"], column)), offset)
        deltas = (
            ((box.x1 + box.x2) * 0.5 - x) / width,
            ((box.y1 + box.y2) * 0.5 - y) / height,
            log(abs((box.width() + offset) / width)),
            log(abs((box.height() + offset) / height)),
        )
        for field, variance in enumerate(_variances(frame, column)):
            frame.arrays["coded"][row, column, field] = (deltas[field] / variance).expr


def _decode(frame: Frame) -> None:
    by_row = frame.scalars["prior_of_row"]
    for row, column in _each_pair(frame, frame.size("rows"), frame.size("columns")):
        prior, deltas = row * by_row + column * (1 - by_row), _four(frame.arrays["targets"], row, column)
        deltas = [variance * delta for variance, delta in zip(_variances(frame, prior), deltas, strict=True)]
        box = paddle_moved(Box(*_four(frame.arrays["priors"], prior)), deltas, Real(frame.scalars["pixel_offset"]))
        for side, value in enumerate(box):
            frame.arrays["coded"][row, column, side] = value.expr


@dense_body.register
def iou(plan: IouPlan, frame: Frame) -> None:
    """As in torchvision, a box that is given by its sides has their product for its area."""
    counts, box_format = (frame.size("rows"), frame.size("columns")), frame.scalars["box_format"]
    first, second = (frame.scratch(frame.precision, AREA + 1, count) for count in counts)  # for whole vectors
    for name, count, sides in zip(("first", "second"), counts, (first, second), strict=True):
        with stage(f"{name}_corners", count) as (index,):
            values = _four(frame.arrays[name], index)
            box = Box.in_format(values, box_format, BOX_FORMATS)
            for side, value in enumerate(box):
                sides[side, index] = value.expr
            sides[AREA, index] = where(box_format > BOX_FORMATS.index("xyxy"), values[2] * values[3], box.area()).expr
    for row, column in _each_pair(frame, *counts):
        shared = _box_at(first, row).shared_area(_box_at(second, column))
        union = Real(first[AREA, row]) + Real(second[AREA, column]) - shared
        frame.arrays["ious"][row, column] = (shared / union).expr


def _box_at(sides: Array, index: Expr) -> Box:
    return Box(*(Real(sides[side, index]) for side in range(4)))
