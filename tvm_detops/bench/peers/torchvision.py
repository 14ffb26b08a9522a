"""torchvision. It is not in the `bench` extra, since torch is so large."""

from tvm_detops.bench.measure import Implementation, only_up_to
from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats


def same_call(call: Request) -> Implementation:
    import torch
    import torchvision

    torch.set_num_threads(1)
    function = getattr(torchvision.ops, str(call.operator).removeprefix("torchvision."))
    inputs, attributes = [*map(torch.as_tensor, call.tensors)], call.attributes
    return Implementation(lambda: function(*inputs, **attributes), lambda output: output.cpu().numpy())


def nms(boxes: Floats, scores: Floats, iou: float) -> Implementation:
    only_up_to(10_000, boxes)
    return same_call(Request("torchvision.nms", [boxes, scores], {"iou_threshold": iou}))
