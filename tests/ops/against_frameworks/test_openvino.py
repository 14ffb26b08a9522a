from functools import partial

from cases import caffe
from frameworks.agreement import assert_agreement


def _prior_box(rng):
    """OpenVINO has one step for both axes, and takes the offset as a half when the step is automatic."""
    case = caffe.prior_box(rng)
    return case if "step" in case.attributes or not {"step_h", "offset"} & case.attributes.keys() else None


def test_prior_box_is_openvinos():
    assert_agreement(_prior_box, 100)


def test_detection_output_is_openvinos():
    assert_agreement(partial(caffe.detection_output, tame=True))
