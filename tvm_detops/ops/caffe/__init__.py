"""The layers of Caffe's SSD branch, with its parameter names and defaults."""

from tvm_detops.ops.caffe._detection_output import DetectionOutput, PaddedRows, detection_output
from tvm_detops.ops.caffe._prior_box import PriorBox, prior_box

__all__ = ["DetectionOutput", "PaddedRows", "PriorBox", "detection_output", "prior_box"]
