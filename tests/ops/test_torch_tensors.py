"""Real tensors through our torchvision functions."""

from dataclasses import replace

import numpy as np
import pytest
from cases import roi_align, torchvision

from tvm_detops.ops import torchvision as ours

torch = pytest.importorskip("torch")
BOXES = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3]])
FEATURES = torch.ones(1, 1, 6, 6)


def _to_torch(value):
    return [_to_torch(item) for item in value] if isinstance(value, list) else torch.from_numpy(value)


def _tracked(tensor):
    return tensor.clone().requires_grad_()


@pytest.mark.parametrize("make", [torchvision.nms, torchvision.batched_nms, torchvision.box_iou, roi_align.torchvision])
def test_torch_in_gives_torch_out(cpu, make):
    for seed in range(10):
        case = make(np.random.default_rng(seed))
        result = replace(case, tensors=tuple(map(_to_torch, case.tensors))).actual()
        assert isinstance(result, torch.Tensor)
        case.compare(result.numpy(), case.expected())


def test_nms_takes_tensors_that_need_gradients(cpu):
    boxes, scores = _tracked(BOXES), _tracked(torch.tensor([0.1, 0.9]))
    assert torch.equal(ours.nms(boxes, scores, 0.5), torch.tensor([1]))
    assert torch.equal(ours.batched_nms(boxes, scores, torch.tensor([0, 1]), 0.5), torch.tensor([1, 0]))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ours.box_iou(_tracked(BOXES), BOXES),
        lambda: ours.box_iou(BOXES, _tracked(BOXES)),
        lambda: ours.roi_align(_tracked(FEATURES), [BOXES], 2),
    ],
)
def test_a_result_that_would_need_gradients_is_refused(cpu, call):
    with pytest.raises((ValueError, TypeError), match="gradient"):
        call()


def test_no_gradient_is_needed_under_no_grad(cpu):
    boxes, features = _tracked(BOXES), _tracked(FEATURES)
    with torch.no_grad():
        assert ours.box_iou(boxes, boxes).tolist() == [[1, 0.75], [0.75, 1]]
        assert torch.equal(ours.roi_align(features, [BOXES[:1]], 2), torch.ones(1, 1, 2, 2))


def test_float16_features_give_float16(cpu):
    assert ours.roi_align(FEATURES.half(), [BOXES.half()], 2).dtype == torch.float16


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_roi_align_under_autocast(cpu, dtype):
    theirs = pytest.importorskip("torchvision.ops")
    features = torch.rand(1, 3, 8, 3000, generator=torch.manual_seed(0)).to(dtype)
    boxes = torch.tensor([[0, 2049.3, 0.1, 2055.7, 6.3]])
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(ours.roi_align(features, boxes, 3), theirs.roi_align(features, boxes, 3))


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_box_iou_on_a_map_is_torchvisions(cpu, dtype, fmt):
    theirs = pytest.importorskip("torchvision.ops")
    boxes = torch.rand(40, 4, generator=torch.manual_seed(0), dtype=torch.float64) * 20 + torch.tensor([0, 0, 22, 22])
    boxes[:, : 4 if fmt == "xyxy" else 2] += 2**30 if (dtype, fmt) == (torch.int64, "xyxy") else 5_400_000
    boxes = boxes.to(dtype)
    assert torch.equal(found := ours.box_iou(boxes, boxes, fmt), expected := theirs.box_iou(boxes, boxes, fmt))
    assert found.dtype == expected.dtype
