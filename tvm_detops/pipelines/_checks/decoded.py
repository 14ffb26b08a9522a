"""What the outputs of an export that decodes its own boxes must look like."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from tvm_detops.ops._precision import refuse_rounding
from tvm_detops.pipelines._checks.evidence import (
    MANY,
    QUIET,
    Checks,
    Contradiction,
    Evidence,
    Output,
    Size,
    correlation,
    quantile,
    spelt,
)
from tvm_detops.pipelines._checks.scores import ready_scores
from tvm_detops.pipelines._checks.sizes import (
    GEOMETRY,
    NEAR,
    SMALLEST_INPUT,
    USUAL_STRIDES,
    Pyramid,
    against_fractions,
    are_near,
    centres_of,
    pyramids_at,
    pyramids_with,
)
from tvm_detops.pipelines._decoded import DecodedPipeline
from tvm_detops.runtime.tensors import Shape, is_wide
from tvm_detops.spec.plans.sources import BOX_FORMATS

LARGEST_FRACTION = 2.0
SMALLEST_IN_PIXELS = 4.0
FEWEST_OF_A_GRID = 1000  # anchors; a shorter list that has a pyramid's length may well have been filtered
LONGEST_LIST = 8000  # of filtered boxes
# An end-to-end export gives a few hundred rows of box, score and class, best first.
USUAL_ROWS = range(100, 1001)
USUAL_COLUMNS = (6, 7, 38, 57)  # alone, or with an angle, mask coefficients or 17 keypoints
REMEDY = "no pipeline reads those, and they need none: keep the rows whose score is high enough"
WHAT = "end-to-end rows (box, score, class), as YOLO26, YOLOv10 and exports with NMS give"


def contradictions(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    yield from finished_rows(evidence.outputs, pipeline.box_format == "xyxy")
    yield from _undecoded(pipeline, evidence)
    yield from ready_scores(pipeline, evidence, [])
    yield from _objectness(pipeline, evidence)
    if not len(evidence.live):
        return
    yield from _rounding(pipeline, evidence)
    yield from _units(pipeline, evidence)
    yield from _format(pipeline, evidence)
    yield from _keypoint_units(pipeline, evidence)
    if pipeline.box_units == "fractions":
        yield from _size(pipeline, evidence, pipeline._units(), "input_size is")


def seems_trained(pipeline: DecodedPipeline, evidence: Evidence) -> bool:
    """Its objectness is no class, with an angle for the last."""
    classes = evidence.sample("classes")
    has_objectness = quantile(classes[:, :-1].sum(axis=1)) > 0.1 if classes.shape[1] > 1 else quantile(classes) > 0.6
    are_scores = not (evidence.scores > 2).any()
    return are_scores and evidence.passing("none") < QUIET and bool(has_objectness or not pipeline.objectness)


def _undecoded(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    """As fractions, many such boxes would lie outside the input, and most would fill it."""
    boxes = evidence.sample("boxes")
    are_small = evidence.is_dense("boxes") and quantile(np.abs(boxes).max(axis=1)) < 2 * SMALLEST_IN_PIXELS
    are_raw = are_small and (np.abs(boxes[:, :2] - 0.5) > 0.6).mean() > 0.02 and quantile(boxes[:, 2]) > 0.7
    if are_raw and not _own_pyramid(pipeline, evidence, True):
        yield Contradiction(
            "the first channels are small numbers around 0, so the boxes have not been decoded",
            otherwise="start from the preset yolox for a YOLOX, or yolov8-raw for a YOLOv8 or YOLO11",
        )


def _objectness(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    """Beside an objectness, the classes say what an object would be, and so add up to about 1 even where none is."""
    scores = evidence.scores
    if not evidence.is_dense("classes") or scores.shape[1] < 2:
        return
    if pipeline.objectness:
        if quantile(scores[:, 1:].ravel()) < 1e-5 and not pipeline._objectness_is_score:
            both = np.c_[evidence.first("objectness", 1), evidence.first("classes", pipeline._classes).max(axis=1)]
            confident = both[both.max(axis=1) > 0.5]
            if len(confident) >= 3 and confident.min(axis=1).max() < 0.02:
                yield Contradiction(
                    "the objectness and the class scores are never high together, so the fifth channel is a class",
                    [{"objectness": False, "num_classes": pipeline._classes + 1}],
                )
    elif (scores[:, 0] == 1).all() or _are_conditional(evidence):
        yield Contradiction(
            "most anchors would pass, because the fifth channel is an objectness",
            [{"objectness": True, "num_classes": pipeline._classes - 1}],
        )


def _are_conditional(evidence: Evidence) -> bool:
    """A crowd that was made by hand may look the same, but has no three anchors a cell on the usual grids."""
    first, classes = evidence.scores[:, 0], evidence.scores[:, 1:]
    if quantile(first) > 2e-3 or not (evidence.anchors % (3 * 21) == 0 or evidence.is_smooth):
        return False
    return bool(0.3 < quantile(classes.sum(axis=1)) < 3 and quantile(classes.ravel()) > 1e-4)


def _rounding(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    try:
        if is_wide(evidence.outputs[0].given.dtype):
            refuse_rounding(evidence.as_given("boxes"), "head 0", has_sides=pipeline.box_format != "xyxy")
    except ValueError as error:
        yield Contradiction(str(error))


def _units(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    boxes = evidence.boxes[evidence.live]
    reach = quantile(np.abs(boxes).max(axis=1))
    if pipeline.box_units == "fractions":
        if reach > SMALLEST_IN_PIXELS:
            yield Contradiction(f"the boxes reach {reach:.0f}, so they are no fractions", [{"box_units": "pixels"}])
        return
    # A short list with no sizes given may be meant to stay in fractions, and a box of whole numbers is in pixels.
    matters = evidence.is_mapped or pipeline.input_size or evidence.anchors >= MANY
    if matters and max(reach, np.abs(boxes[:, :2]).max()) <= LARGEST_FRACTION and (boxes != np.round(boxes)).any():
        yield Contradiction(
            "every box lies within 2 pixels of the corner, so the boxes are fractions of the input",
            [{"box_units": "fractions"}],
            'set box_units = "fractions", and input_size to the network\'s width and height',
        )


def _own_pyramid(pipeline: DecodedPipeline, evidence: Evidence, in_fractions: bool, order: int = 1) -> Pyramid | None:
    """The one on whose cells the boxes lie, in any format. An `order` of -1 takes y first."""
    formats = dict.fromkeys((pipeline.box_format, *BOX_FORMATS))
    centres = [centres_of(evidence.sample("boxes"), name)[:, ::order] for name in formats]
    usual = pyramids_at(pipeline.input_size, evidence.anchors) if pipeline.input_size else ()
    for pyramid in chain(usual, pyramids_with(evidence.anchors)):
        if any(are_near(pyramid.offsets(evidence.sampled, one, in_fractions)) for one in centres):
            return pyramid
    return None


def _format(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    in_fractions, own = pipeline.box_units == "fractions", pipeline.box_format
    if evidence.is_dense("boxes") and (pyramid := _own_pyramid(pipeline, evidence, in_fractions)):
        boxes = evidence.sample("boxes")
        shifts = {
            name: np.abs(quantile(pyramid.offsets(evidence.sampled, centres_of(boxes, name), in_fractions))).max()
            for name in BOX_FORMATS
        }
        best = min(shifts, key=shifts.__getitem__)
        if shifts[own] > max(0.75, 3 * shifts[best]) and shifts[best] < 0.6:
            yield Contradiction(f'read as "{own}", the boxes lie off their anchors\' cells', [{"box_format": best}])
    elif evidence.is_dense("boxes") and _own_pyramid(pipeline, evidence, in_fractions, order=-1):
        yield Contradiction(
            "the boxes lie on their anchors' cells only with y before x",
            otherwise="swap their first two channels, and the next two",
        )
    elif own == "xyxy":
        boxes = evidence.boxes[evidence.live]
        flipped = (boxes[:, 2:] < boxes[:, :2]).any(axis=1).mean()
        if (len(boxes) >= 8 and flipped > 0.8) or (evidence.anchors >= MANY and flipped == 1):
            yield Contradiction(
                'read as "xyxy", the boxes end before they begin',
                otherwise='set box_format to "cxcywh" if they start with their centres, or "xywh" if with a corner',
            )


def _keypoint_units(pipeline: DecodedPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    if not pipeline.keypoints:
        return
    points = np.abs(evidence.first("extras", 2)[evidence.live])
    if not len(points := points[points.any(axis=1) & np.isfinite(points).all(axis=1)]):
        return
    if pipeline.box_units == "fractions" and quantile(points.max(axis=1)) > SMALLEST_IN_PIXELS:
        yield Contradiction(
            "the boxes are fractions and the keypoints pixels, but box_units holds for both",
            otherwise="divide the keypoints' x and y by the input's width and height first",
        )
    if pipeline.box_units == "pixels" and points.max() <= LARGEST_FRACTION and _follow_the_boxes(evidence):
        yield Contradiction(
            "the boxes are pixels and the keypoints fractions, but box_units holds for both",
            otherwise="multiply the keypoints' x and y by the input's width and height first",
        )


def _follow_the_boxes(evidence: Evidence) -> bool:
    points, boxes = evidence.sample("extras")[:, 0], evidence.sample("boxes")[:, 0]
    return evidence.is_dense("extras") and quantile(boxes) > SMALLEST_IN_PIXELS and correlation(points, boxes) > 0.9


def geometry_contradictions(pipeline: DecodedPipeline, evidence: Evidence, size: Size) -> Iterator[Contradiction]:
    yield from _size(pipeline, evidence, size, GEOMETRY)
    if pipeline.box_units == "fractions":
        yield from against_fractions(pipeline._units(), size)


def _size(pipeline: DecodedPipeline, evidence: Evidence, size: Size, subject: str) -> Iterator[Contradiction]:
    """Boxes that were filtered, or come from grids that we do not know, contradict no size."""
    if evidence.anchors < MANY or max(size) < SMALLEST_INPUT:
        return
    is_dense, in_fractions = evidence.is_dense("boxes"), pipeline.box_units == "fractions"
    anchors = evidence.sampled if is_dense else evidence.live
    centres = centres_of(evidence.boxes[anchors], pipeline.box_format)

    def has_boxes(pyramid: Pyramid) -> bool:
        return bool(len(anchors)) and are_near(
            pyramid.offsets(anchors, centres, in_fractions), NEAR if is_dense else 0.51
        )

    def holds_centres(room: Size) -> bool:
        return in_fractions or bool((centres <= room).all())

    stated = list(pyramids_at(size, evidence.anchors))
    if any(map(has_boxes, stated)):
        return
    others = [one for one in pyramids_with(evidence.anchors) if tuple(one.size) != tuple(size)]
    found, turned = [one.size for one in others if has_boxes(one)], tuple(size[::-1])
    is_padded_list = 0 < len(anchors) == anchors[-1] + 1 and evidence.anchors < LONGEST_LIST
    if not is_dense and stated:  # a box made by hand may be on any anchor, and so be on another grid's by chance
        found = [one for one in found if one == turned or not holds_centres(size)]
        found += [turned] if holds_centres(turned) and not holds_centres(size) else []
    elif not is_dense and evidence.anchors < FEWEST_OF_A_GRID:
        found = []
    elif not is_dense and not is_padded_list:
        usual = [one.size for one in others if one.strides in USUAL_STRIDES]
        found += [one for one in usual if one[0] * size[1] == one[1] * size[0]]
        if not found and (oblongs := [one for one in usual if max(one) == max(size)]):  # padded only to the stride
            yield Contradiction(
                f"{subject} {spelt(size)}, but the {evidence.anchors} anchors are those of another size",
                otherwise=f"give input_size and any geometry the network's own, such as {spelt(oblongs[0])}",
            )
    if found:
        cause = f"{subject} {spelt(size)}, but the {evidence.anchors} anchors are those of {spelt(found[0])}"
        hint = "; sizes are width first" if tuple(found[0]) == turned else ""
        yield Contradiction(cause + hint, [{"input_size": [*map(int, found[0])]}])


def may_be_finished(shapes: Sequence[Shape]) -> bool:
    return len(shapes) == 1 and len(shape := shapes[0]) > 1 and shape[-2] in USUAL_ROWS and shape[-1] in USUAL_COLUMNS


def finished_rows(outputs: Sequence[Output], reads_corners: bool) -> Iterator[Contradiction]:
    """If all are of class 0, such rows are what two classes' scores would be. Corners then tell them apart."""
    output = outputs[0]
    shape = [side for side in output.array.shape if side != 1]
    if len(outputs) != 1 or len(shape) < 2 or shape[-1] < 6 or shape[-2] > max(USUAL_ROWS):
        return
    images = output.array.reshape(-1, *shape[-2:])
    rows = output.real(next((image for image in images if image.any()), images[0])[:, :6])
    is_used = np.count_nonzero(rows, axis=1) > 0
    boxes, scores, classes = rows[is_used, :4], rows[is_used, 4], rows[is_used, 5]
    if not len(scores) or not is_used[: len(scores)].all() or (np.diff(scores) > 0).any():
        return
    if scores.max() > 1 or scores.max() <= 0 or scores.min() < 0 or classes.min() < 0:
        return
    if (np.abs(classes - np.round(classes)) > min((output.scale or 0) / 2, 0.25)).any():
        return
    # With only the classes 0 and 1, rows that were made by hand could be anything. A network's corners are not whole.
    are_corners = (boxes[:, 2:] >= boxes[:, :2]).all() and (boxes != np.round(boxes)).any()
    is_misread = classes.max() > 0.5 or not reads_corners
    if classes.max() > 1.5 or (may_be_finished([tuple(shape)]) and are_corners and is_misread):
        yield Contradiction(f"these are {WHAT}", otherwise=REMEDY)


CHECKS = Checks(contradictions, geometry_contradictions, seems_trained, lambda evidence: len(evidence.live) > 0)
