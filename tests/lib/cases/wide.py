"""Random calls in float64: the float32 ones, moved out to where float32 cannot hold them."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from references import nms as nms_reference
from support.inputs import choose

import tvm_detops as detops
from cases import core, onnx, torchvision
from cases.compare import by_columns, same
from cases.paddle import dense, regions, suppression

FAR = np.array([500_000.1, 5_400_000.3])


def far_boxes(boxes, has_sides=False):
    return boxes + np.r_[FAR, FAR * (not has_sides)]


@np.errstate(invalid="ignore")
def fine_scores(rng, scores):
    """Some of the ties are broken, by less than float32 can tell."""
    return scores * (1 + rng.integers(-2, 3, scores.shape) * choose(rng, 0, 2.0**-52, 2.0**-30))


def close(actual, expected, atol=0):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_allclose(actual, expected, 1e-13, atol)


def check_nms(rng, bands):
    (boxes, scores), attributes = core.nms_case(rng, bands, labelled=choose(rng, False, True))
    tensors = far_boxes(boxes, attributes["box_format"] != "xyxy"), fine_scores(rng, scores)
    expected = nms_reference.nms(*tensors, **attributes, precision=np.float64)
    assert_array_equal(detops.nms(*tensors, **attributes), expected, strict=True)


def _suppression(make, rng, **options):
    case = make(rng, **options)
    boxes, scores, *others = case.tensors
    boxes = far_boxes(boxes, case.attributes.get("center_point_box"))
    return replace(case, tensors=(boxes, fine_scores(rng, scores), *others))


onnx_nms = partial(_suppression, onnx.nms)
multiclass_nms = partial(_suppression, suppression.multiclass_nms)
torchvision_nms = partial(_suppression, torchvision.nms)
torchvision_batched_nms = partial(_suppression, torchvision.batched_nms)


def paddle_nms(rng, tame=False):
    case = suppression.nms(rng, tame)
    scores = {"scores": fine_scores(rng, case.attributes["scores"])} if "scores" in case.attributes else {}
    return replace(case.changed(**scores), tensors=(far_boxes(case.tensors[0]),))


def matrix_nms(rng, tame=False):
    case = suppression.matrix_nms(rng, tame)
    boxes, scores = case.tensors
    # The last bit of an exp must not decide the order.
    scores = np.float64(scores) if case.attributes["use_gaussian"] else fine_scores(rng, scores)
    rows = by_columns((0, same), (1, close), (np.s_[2:], same))
    return replace(case, tensors=(far_boxes(boxes), scores), comparisons=(rows, same, same))


def generate_proposals(rng, tame=False):
    case = regions.generate_proposals(rng, tame)
    scores, deltas, sizes, anchors, variances = case.tensors
    tensors = fine_scores(rng, scores), np.float64(deltas), sizes + FAR[::-1], far_boxes(anchors), np.float64(variances)
    return replace(case, tensors=tensors, comparisons=(partial(close, atol=1e-8), same, same))


def distribute_fpn_proposals(rng):
    case = regions.distribute_fpn_proposals(rng)
    return replace(case, tensors=(far_boxes(case.tensors[0]),))


def collect_fpn_proposals(rng, tame=False):
    case = regions.collect_fpn_proposals(rng, tame)
    rois, scores, counts = case.tensors
    return replace(case, tensors=([*map(far_boxes, rois)], [fine_scores(rng, one) for one in scores], counts))


def box_coder(rng, encodes):
    case = (dense.box_encode if encodes else dense.box_decode)(rng)
    priors, variances, targets = case.tensors
    variances = np.broadcast_to(np.float64(variances), priors.shape).copy()  # Paddle misreads a list beside float64
    tensors = far_boxes(priors), variances, far_boxes(targets) if encodes else np.float64(targets)
    return replace(case, tensors=tensors, comparisons=(partial(close, atol=1e-13 if encodes else 1e-8),))


def box_iou(rng):
    case = torchvision.box_iou(rng)
    return replace(case, tensors=tuple(map(far_boxes, case.tensors)))


CASES = {
    "multiclass_nms_float64": multiclass_nms,
    "multiclass_nms_per_class_float64": partial(multiclass_nms, per_class=True),
    "matrix_nms_float64": matrix_nms,
    "generate_proposals_float64": generate_proposals,
    "collect_fpn_float64": collect_fpn_proposals,
    "distribute_fpn_float64": distribute_fpn_proposals,
    "box_encode_float64": partial(box_coder, encodes=True),
    "box_decode_float64": partial(box_coder, encodes=False),
    "onnx_nms_float64": onnx_nms,
    "box_iou_float64": box_iou,
}
BORROWERS = {
    "paddle_nms_float64": paddle_nms,
    "torchvision_nms_float64": torchvision_nms,
    "torchvision_batched_nms_float64": torchvision_batched_nms,
}
CHECKS = {"nms_float64": check_nms}
