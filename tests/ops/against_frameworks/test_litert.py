from functools import partial

import pytest
from cases import tflite
from frameworks.agreement import assert_agreement


@pytest.mark.parametrize("regular", [False, True], ids=["fast", "regular"])
@pytest.mark.parametrize("storage", ["float32", "q8"])
def test_detection_postprocess_is_literts(storage, regular):
    assert_agreement(partial(tflite.postprocess, storage=storage, regular=regular, tame=True))
