from functools import partial

import pytest
from cases import roi_align, torchvision, wide
from frameworks.agreement import assert_agreement

MAKERS = {
    "nms": torchvision.nms,
    "batched_nms": partial(torchvision.batched_nms, tame=True),
    "box_iou": torchvision.box_iou,
    "roi_align": partial(roi_align.torchvision, tame=True),
    "nms_float64": wide.torchvision_nms,
    "box_iou_float64": wide.box_iou,
}


@pytest.mark.parametrize("name", MAKERS)
def test_reference_is_torchvisions(name):
    assert_agreement(MAKERS[name], 150)
