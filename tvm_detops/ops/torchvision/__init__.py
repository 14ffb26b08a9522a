"""Operators with the signatures of `torchvision.ops`, for inference. They need no torch, and take any array."""

from tvm_detops.ops.torchvision._box_iou import BoxIou, box_iou
from tvm_detops.ops.torchvision._nms import BatchedNms, Nms, batched_nms, nms
from tvm_detops.ops.torchvision._roi_align import RoiAlign, roi_align

__all__ = ["BatchedNms", "BoxIou", "Nms", "RoiAlign", "batched_nms", "box_iou", "nms", "roi_align"]
