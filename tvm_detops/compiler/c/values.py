"""The rules on values that do not decide the scratch: real settings, and what index tensors and tables hold.

A call checks them after those of `rules`, once it has its tensors. values.c has the functions that they name.
"""

from collections.abc import Iterator

from tvm_detops.compiler.c.rules import Rule, parts
from tvm_detops.spec.plans import Plan, dense, sources
from tvm_detops.spec.plans.detection import SOFT_DECAYS, Soft, Table
from tvm_detops.spec.plans.heads import GEOMETRY, MAX_TENSORS, ROLES, HeadsPlan
from tvm_detops.spec.signature import Part, Scalar, Tensor

_MAY_BE_NAN = ("lowest_score", "later_score")  # which is the next float above infinity, so that nothing passes
_MAY_BE_INFINITE = ("iou_factor", "iou_threshold", "min_size", "sigma", "threshold")
_POSITIVE = (
    "image_height image_width refer_scale scale_h scale_w scale_x scale_y stride unit_x unit_y "
    "variance_h variance_w variance_x variance_y"
)
_IOU_FACTOR = Rule("iou_factor >= 0 && iou_factor <= 1")


def plain_rules(plan: Plan) -> Iterator[Rule]:
    """Those that the header states once, for all kernels."""
    for one in plan.settings:
        if isinstance(one, Scalar) and one.dtype.startswith("float") and one.name not in _MAY_BE_NAN:
            yield Rule(f"!isnan({one.name})" if one.name in _MAY_BE_INFINITE else f"isfinite({one.name})")


def stated_rules(plan: Plan) -> list[Rule]:
    by_name = (rule for one in (*plan.inputs, *plan.settings) for rule in _of_argument(one))
    return [*by_name, *(rule for part in parts(plan) for rule in _of_part(part))]


def _of_argument(one: Tensor | Scalar) -> Iterator[Rule]:
    if isinstance(one, Tensor):
        if one.name == "image_of":
            yield _indices(one.name, f"n_{one.shape[0]}", "n_images")
    elif one.name in _POSITIVE.split():
        yield Rule(f"{one.name} > 0")
    elif one.name == "pixel_offset":
        yield Rule("pixel_offset == 0 || pixel_offset == 1")


def _of_part(part: Part) -> Iterator[Rule]:
    match part:
        case HeadsPlan():
            yield from _heads(part)
        case Table(maps_to_picture=True):
            yield Rule(
                "!to_picture || are_geometries(pictures, n_pictures)",
                meaning="with `to_picture`, each of `pictures` passes detops_check_geometry",
            )
        case Soft():
            yield Rule(f"decay != {SOFT_DECAYS.index('gaussian')} || sigma > 0")
        case sources.LastFirst():
            yield _indices("labels", "n_boxes", "n_classes")
        case sources.Ragged(by="rows_each_image"):
            yield Rule(
                "add_up_to(rows_each_image, n_images, n_all_anchors)",
                meaning="`rows_each_image` has no negative value, and adds up to n_all_anchors",
            )
        case sources.Ragged():
            yield Rule(
                "have_few_runs(image_of_row, n_all_anchors, n_images)",
                meaning="`image_of_row` has no negative value, and at most n_images runs of equal ones",
            )
        case dense.YoloDecodePlan():
            yield from (_positive("anchor_sizes", "2 * n_anchors"), *[_IOU_FACTOR] * part.iou_aware)
        case dense.PriorPlan():
            yield from _priors(part)


def _indices(tensor: str, length: str, end: str) -> Rule:
    return Rule(f"are_under({tensor}, {length}, {end})", meaning=f"each value of `{tensor}` is from 0 to {end} - 1")


def _positive(tensor: str, length: str) -> Rule:
    return Rule(f"are_positive({tensor}, {length}, 1)", meaning=f"each value of `{tensor}` is finite and positive")


def _priors(plan: dense.PriorPlan) -> Iterator[Rule]:
    width, positive = {"ssd": (3, (0, 2)), "density": (5, (0, 1, 2)), "rpn": (2, (0, 1))}[plan.kind]
    columns = " && ".join(f"are_positive(recipes + {column}, n_priors, {width})" for column in positive)
    yield Rule(
        f"are_finite(variance, 4) && are_finite(recipes, {width} * n_priors) && (n_priors == 0 || ({columns}))",
        meaning="`variance` and `recipes` are finite, and a recipe's size, ratio and any density are positive",
    )
    yield Rule("step_x >= 0 && step_y >= 0")


def _heads(plan: HeadsPlan) -> Iterator[Rule]:
    read = {  # how many channels of each role
        "classes": "classes",
        "boxes": "4 * bins" if plan.family == "dfl" else "4",
        "objectness": {"yolo": "1", "decoded": "has_objectness"}.get(plan.family, "0"),
        "iou": "iou_factor > 0" if plan.family == "yolo" else "0",
        "extras": "keypoints * keypoint_values + extra_channels",
    }
    lengths = ", ".join(f"n_length{slot}" for slot in range(MAX_TENSORS))
    channels = ", ".join(read[role] for role in ROLES)
    scales = "quantisation" if plan.storage == "q8" else "NULL"
    yield Rule("are_under(allowed, n_allowed, 2)", meaning="each value of `allowed` is 0 or 1")
    if plan.family in ("yolo", "dfl"):
        yield _positive("geometry", f"{len(GEOMETRY)} * n_runs")
    if plan.family == "yolo":
        yield _IOU_FACTOR
    yield Rule(
        "anchors == 0 || cover_anchors(runs, n_runs, anchors)",
        meaning="the `runs` cover the `anchors` in order, each with one or more whole rows of its grid",
    )
    yield Rule(
        "anchors == 0 || n_images == 0 || "
        f"lie_within(runs, n_runs, &(heads){{n_images, channels_first, {scales}, {{{lengths}}}, {{{channels}}}}})",
        meaning="each value that the `runs` point at lies within its tensor, at positive steps. For classes, "
        "objectness and iou, the step between anchors is 1 if `channels_first`, and otherwise that between channels"
        + ". Each tensor that is read has a valid row in `quantisation`"
        * (plan.storage == "q8"),
    )
