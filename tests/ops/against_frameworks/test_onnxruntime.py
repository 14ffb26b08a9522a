from functools import partial

import pytest
from cases import onnx, roi_align
from frameworks.agreement import assert_agreement


def test_non_max_suppression_is_onnxruntimes():
    assert_agreement(partial(onnx.nms, tame=True), 150)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_is_onnxruntimes(mode, dtype):
    assert_agreement(partial(roi_align.onnx, mode=mode, dtype=dtype, tame=True))
