"""What a kernel takes on trust, and Python's operators ensure. The library checks it, and the header states it.

A rule is a C expression over the members of the kernel's struct. It is evaluated in 64 bits, after the rules before
it, and only if no tensor is too large. Those here decide the scratch too, and read no tensor; `values` has the rest.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import astuple

from tvm_detops.spec.limits import (
    MAX_BOXES,
    MAX_CANDIDATES,
    MAX_CELLS,
    MAX_CLASSES,
    MAX_ELEMENTS,
    MAX_PARTS,
    MAX_SAMPLES,
)
from tvm_detops.spec.plans import Plan, dense, sources
from tvm_detops.spec.plans.detection import SOFT_DECAYS, Table
from tvm_detops.spec.plans.heads import ACTIVATIONS, HeadsPlan
from tvm_detops.spec.signature import Part, Scalar, Tensor

_MAX_BINS = 4096
_FLAGS = (
    "aligned box_sigmoid channels_first class_agnostic class_wins_ties clip first_column gaussian has_objectness "
    "has_variances keeps_nan linear_sides multi_label objectness_is_score padded paddle_rounding prior_of_row "
    "priors_are_corners priors_y_first squares_sides strict to_picture y_first"
)
_CHOICES = {
    "activation": ACTIVATIONS,
    "box_format": sources.BOX_FORMATS,
    "code_type": sources.CAFFE_CODE_TYPES,
    "decay": SOFT_DECAYS,
}


class Rule(NamedTuple):
    condition: str
    error: str = "DETOPS_ERROR_ARGUMENT"
    meaning: str = ""  # for the header, where the condition would not tell


def parts(part: Part) -> Iterator[Part]:
    """A plan, and the stages inside it."""
    yield part
    for inner in astuple(part):
        if isinstance(inner, Part):
            yield from parts(inner)


def is_optional(tensor: Tensor) -> bool:
    """It may be empty in a call that has work to do."""
    return bool(re.fullmatch(r"tensor[1-9]\d*|pictures|kept_extras", tensor.name))


def choices(plan: Plan, name: str) -> tuple[str, ...]:
    """What each value of an integer setting means, if it is a choice."""
    formats = [part.formats for part in parts(plan) if isinstance(part, sources.GivenBoxes)]
    if name == "box_format" and formats:
        return formats[0]
    return ("no", "yes") if name in _FLAGS.split() else _CHOICES.get(name, ())


def plain_rules(plan: Plan) -> Iterator[Rule]:
    """Those on single settings, which go without saying."""
    dtypes = {one.name: one.dtype for one in plan.arguments}
    for name, dtype in (one for one in plan.arguments if isinstance(one, Scalar)):
        if name == "iou_threshold":
            yield Rule("!isnan(iou_threshold)")
        elif name.endswith("_scale") and (tensor := name.removesuffix("_scale")) in dtypes:
            may_be_float = any(f"{tensor}_row_bytes" in one.shape for one in plan.inputs if isinstance(one, Tensor))
            yield Rule(f"isfinite({name}) && {name} {'>=' if may_be_float else '>'} 0")
        elif name.endswith("_sign_bit"):
            tensor = name.removesuffix("_sign_bit")
            top_bit, zero_code = 128 if dtypes[tensor] == "uint8" else 32768, f"{tensor}_zero_point + {name}"
            yield Rule(f"({name} == 0 || {name} == {top_bit}) && {zero_code} >= 0 && {zero_code} < {2 * top_bit}")
        elif meanings := choices(plan, name):
            yield Rule(f"{name} >= 0 && {name} < {len(meanings)}")
        elif name == "first_label":
            yield Rule(f"first_label >= -{MAX_CLASSES} && first_label <= {MAX_CLASSES}")
        elif dtype == "int32" and not name.endswith("_zero_point"):
            yield Rule(f"{name} >= 0", "DETOPS_ERROR_SIZE")


def stated_rules(plan: Plan) -> list[Rule]:
    split = [f"parts <= {MAX_PARTS} && part <= (parts > 1 ? parts : 0)"] * plan.can_split
    has_images = any("images" in one.shape for one in plan.arguments if isinstance(one, Tensor))
    stated = [
        *[_at_most("n_images", MAX_CANDIDATES)] * has_images,
        *(rule for part in parts(plan) for rule in _rules(part)),
        *split,
    ]
    return [Rule(rule) if isinstance(rule, str) else rule for rule in stated]


def _at_most(size: str, limit: int) -> Rule:
    return Rule(f"{size} <= {limit}", "DETOPS_ERROR_SIZE")


def _rules(part: Part) -> Iterator[Rule | str]:
    match part:
        case HeadsPlan():
            yield from _heads(part)
        case Table():
            yield from _table(part)
        case sources.ScoresAndBoxes():
            yield from _scores(part.scores)
            yield from _boxes(part.boxes)
        case dense.YoloDecodePlan():
            yield _at_most("n_height * n_width", MAX_CELLS)
            yield f"n_channels == n_anchors * (n_classes + {5 + part.iou_aware})"
            yield "n_rows == n_anchors * n_height * n_width"
        case dense.TransformPlan():
            yield "n_values % 4 == 0"
        case dense.CoderPlan():
            yield f"n_priors == {'n_columns' if part.direction == 'encode' else '(prior_of_row ? n_rows : n_columns)'}"
            yield "n_variances == 1 || n_variances == n_priors"
        case dense.RoiAlignPlan():
            yield from (_at_most(size, MAX_SAMPLES) for size in ("samples", "n_bin_rows", "n_bin_columns"))
            yield _at_most("n_height * n_width", 4 * MAX_CELLS)
        case dense.LevelPlan():
            yield from (_at_most("n_boxes", MAX_BOXES), _at_most("n_levels", MAX_CLASSES))
            yield "n_levels >= 1"
            yield f"min_level >= 0 && min_level <= {MAX_CLASSES} && min_level == (int32_t)min_level"


def _scores(layout: sources.ScoreLayout) -> Iterator[Rule | str]:
    match layout:
        case sources.OneEach():
            yield _at_most("n_boxes", MAX_BOXES)
        case sources.LastFirst():
            yield from (_at_most("n_boxes", MAX_CANDIDATES), _at_most("n_classes", MAX_CLASSES))
        case sources.FeatureMap():
            yield _at_most("n_axis1 * n_axis2 * n_axis3", MAX_CANDIDATES)
        case sources.ClassesApart():
            yield from (_at_most("n_anchors", MAX_CANDIDATES), "n_jobs == n_images * n_classes")
        case sources.ClassesLast(best_only=True):
            yield from (_at_most("n_classes", MAX_CLASSES), _at_most("n_anchors", MAX_CANDIDATES))
            yield "background == n_classes || (background == 0 && n_classes > 1)"
        case _:
            anchors = "n_all_anchors" if isinstance(layout, sources.Ragged) else "n_anchors"
            yield from (_at_most("n_classes", MAX_CLASSES), _at_most(f"{anchors} * n_classes", MAX_CANDIDATES))
            yield "background <= n_classes"


def _boxes(coding: sources.BoxCoding) -> Iterator[str]:
    match coding:
        case sources.CaffeDeltas():
            yield "n_sets == 1 || n_sets == n_classes"
            yield "n_prior_rows == 2 || (n_prior_rows == 1 && !has_variances)"
        case sources.CentreDeltas(storage="float32_or_q8"):
            yield "n_deltas_row_bytes >= (deltas_scale == 0 ? 16 : 4)"
            yield "deltas_scale != 0 || n_deltas_row_bytes % 4 == 0"
            yield from map(_aligned_if_float, ("deltas", "priors"))
            yield "n_priors_row_bytes == (priors_scale == 0 ? 16 : 4)"
        case sources.CentreDeltas():
            yield "n_delta_columns >= 4"
        case sources.NnapiProposals():
            yield "n_delta_axis1 == n_axis1 * (channels_first ? 4 : 1) && n_delta_axis2 == n_axis2"
            yield "n_delta_axis3 == n_axis3 * (channels_first ? 1 : 4)"
            yield "n_per_cell == (channels_first ? n_axis1 : n_axis3)"
        case sources.PaddleProposals():
            yield from ("channels_first == 1", "n_delta_axis1 == 4 * n_axis1")
            yield "n_anchors == n_axis1 * n_axis2 * n_axis3"


def _aligned_if_float(name: str) -> str:
    return f"{name}_scale != 0 || (uintptr_t){name} % 4 == 0"


def _heads(plan: HeadsPlan) -> Iterator[Rule | str]:
    yield from ("anchors >= 1 || n_length0 == 0", "classes >= 1 && classes == n_allowed")
    yield from (_at_most("classes", MAX_CLASSES + 1), _at_most("n_runs", MAX_CLASSES))  # a column may be background
    yield _at_most("anchors * classes", MAX_ELEMENTS)
    yield _at_most("anchors * (multi_label ? classes : 1)", MAX_CANDIDATES)
    if plan.family == "yolo":
        yield "!objectness_is_score || classes == 1"
    if plan.family == "dfl":
        yield from ("bins >= 1", _at_most("bins", _MAX_BINS))
    if plan.family != "ssd":
        yield f"activation <= {ACTIVATIONS.index('none' if plan.family == 'decoded' else 'sigmoid')}"
    if plan.family == "ssd":
        yield from ("n_prior_count == anchors", "n_priors_row_bytes == (priors_scale == 0 ? 16 : 4)")
        yield from (_aligned_if_float("priors"), "first_column < classes")


def _table(table: Table) -> Iterator[Rule | str]:
    if not table.packed:
        yield _at_most("n_rows", MAX_BOXES)
    if table.runners_up:
        yield "labels_each >= 1 && labels_each <= rows_each && labels_each <= n_classes - (background == 0)"
        yield "counted_each == 1 || counted_each == rows_each"
    if table.maps_to_picture:
        yield "!to_picture || n_pictures == 1 || n_pictures == n_images"
    if table.has_extras:
        yield from (_at_most(size, MAX_CLASSES) for size in ("keypoints", "extra_channels"))
        yield "keypoint_values <= 3 && (keypoints == 0 || keypoint_values >= 2)"
        yield "n_extra_values >= n_images * n_rows * (keypoints * keypoint_values + extra_channels)"
