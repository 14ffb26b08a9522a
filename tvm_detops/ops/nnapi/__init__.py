"""Android's NNAPI detection operators, as its CPU kernels compute them.

A call's tensors are all float32, all float16, or all `Quantized`, and its results are of the same kind. Quantised
scores and deltas are uint8 or int8; quantised coordinates are 16-bit, with the scale 0.125 and the zero point 0.
"""

from tvm_detops.ops.nnapi._nms import BoxWithNmsLimit, KeptBoxes, PaddedKeptBoxes, box_with_nms_limit
from tvm_detops.ops.nnapi._postprocessing import DetectionPostprocessing, Postprocessed, detection_postprocessing
from tvm_detops.ops.nnapi._proposals import GenerateProposals, PaddedProposals, Proposals, generate_proposals
from tvm_detops.ops.nnapi._transform import AxisAlignedBboxTransform, axis_aligned_bbox_transform

__all__ = [
    "AxisAlignedBboxTransform",
    "BoxWithNmsLimit",
    "DetectionPostprocessing",
    "GenerateProposals",
    "KeptBoxes",
    "PaddedKeptBoxes",
    "PaddedProposals",
    "Postprocessed",
    "Proposals",
    "axis_aligned_bbox_transform",
    "box_with_nms_limit",
    "detection_postprocessing",
    "generate_proposals",
]
