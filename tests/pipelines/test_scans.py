"""Scans of planes, which skip classes in groups and start their vectors at aligned addresses."""

import numpy as np
import pytest
from cases.pipelines.small import pairs

import tvm_detops as detops


def planted(classes, anchors, dtype):
    """Boxes that lie apart. Each anchor has one or two passing classes, which go through all the columns."""
    head, places = np.zeros((1, 4 + classes, anchors), np.float32), np.arange(anchors)
    head[0, :4] = places % 50 * 4, places // 50 * 4, 2 + 0 * places, 2 + 0 * places
    best, second = places % classes, (places * 7 + 3) % classes
    head[0, 4 + second, places], head[0, 4 + best, places] = 1, 2
    return head.astype(dtype), best, second


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("classes", [1, 7, 8, 9, 83, 512, 517, 1203])
def test_no_class_is_passed_over(cpu, classes, dtype, multi_label):
    head, best, second = planted(classes, max(classes, 150), dtype)
    pipeline = detops.DecodedPipeline(
        num_classes=classes, layout="nchw", multi_label=multi_label, max_detections=2500, check=False
    )
    [found] = pipeline(detops.Quantized(head, 1.0) if dtype == "uint8" else head)
    runners_up = [(anchor, label) for anchor, label in enumerate(second) if multi_label and label != best[anchor]]
    assert pairs(found) == [*enumerate(best), *runners_up]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_no_anchor_is_passed_over_at_any_address(dtype):
    head, best, _ = planted(9, 192, dtype)
    pipeline, memory = (
        detops.DecodedPipeline(num_classes=9, layout="nchw", check=False),
        np.zeros(head.size + 64, dtype),
    )
    for offset in range(64):
        (moved := memory[offset : offset + head.size].reshape(head.shape))[...] = head
        assert pairs(pipeline(detops.Quantized(moved, 1.0) if dtype == "uint8" else moved)[0]) == [*enumerate(best)]
