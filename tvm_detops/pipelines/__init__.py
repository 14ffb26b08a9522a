"""Pipelines: a detector's raw heads in, detections out, in one compiled call."""

from tvm_detops.pipelines._detections import Detections, PaddedDetections
from tvm_detops.pipelines._files import load_pipeline
from tvm_detops.pipelines._geometry import Geometry
from tvm_detops.pipelines._yolo import YoloHead, YoloPipeline

__all__ = ["Detections", "Geometry", "PaddedDetections", "YoloHead", "YoloPipeline", "load_pipeline"]
