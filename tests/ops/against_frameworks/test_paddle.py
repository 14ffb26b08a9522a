from functools import partial

import pytest
from cases import roi_align, wide
from cases.paddle import dense, regions, suppression
from frameworks.agreement import assert_agreement


def _distribute(rng, cases=regions):
    """Paddle emits a lone RoI once per image."""
    case = cases.distribute_fpn_proposals(rng)
    return case if len(case.tensors[0]) > 1 else None


def _collect(rng, cases=regions):
    """Paddle's counts are undefined when an image gets no RoI."""
    case = cases.collect_fpn_proposals(rng, tame=True)
    return case if case.expected()[1].all() else None


def _nms(rng, make=suppression.nms):
    """Paddle fails on top_k when no box is of a listed category."""
    case = make(rng, tame=True)
    return case if len(case.expected()) else None


MAKERS = {
    "yolo_box": partial(dense.yolo_box, bands={}, tame=True),
    "yolo_box_iou_aware": partial(dense.yolo_box, bands={}, iou_aware=True, tame=True),
    "prior_box": dense.prior_box,
    "density_prior_box": dense.density_prior_box,
    "anchor_generator": dense.anchor_generator,
    "box_encode": dense.box_encode,
    "box_decode": dense.box_decode,
    "multiclass_nms": suppression.multiclass_nms,
    "multiclass_nms_per_class": partial(suppression.multiclass_nms, per_class=True),
    "matrix_nms": partial(suppression.matrix_nms, tame=True),
    "nms": _nms,
    "generate_proposals": partial(regions.generate_proposals, tame=True),
    "distribute_fpn_proposals": _distribute,
    "collect_fpn_proposals": _collect,
    "roi_align": partial(roi_align.paddle, tame=True),
    "box_encode_float64": partial(wide.box_coder, encodes=True),
    "box_decode_float64": partial(wide.box_coder, encodes=False),
    "multiclass_nms_float64": wide.multiclass_nms,
    "multiclass_nms_per_class_float64": partial(wide.multiclass_nms, per_class=True),
    "matrix_nms_float64": partial(wide.matrix_nms, tame=True),
    "nms_float64": partial(_nms, make=wide.paddle_nms),
    "generate_proposals_float64": partial(wide.generate_proposals, tame=True),
    "distribute_fpn_proposals_float64": partial(_distribute, cases=wide),
    "collect_fpn_proposals_float64": partial(_collect, cases=wide),
}


@pytest.mark.parametrize("name", MAKERS)
def test_reference_is_paddles(name):
    assert_agreement(MAKERS[name])
