"""Pipelines: a detector's raw heads in, detections out, in one compiled call."""

from typing import TYPE_CHECKING

from tvm_detops.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from tvm_detops.pipelines._anchor_free import DflPipeline, YoloxPipeline
    from tvm_detops.pipelines._decoded import DecodedPipeline
    from tvm_detops.pipelines._detections import Detections, PaddedDetections
    from tvm_detops.pipelines._files import load_pipeline
    from tvm_detops.pipelines._geometry import Geometry
    from tvm_detops.pipelines._pipeline import Pipeline
    from tvm_detops.pipelines._ssd import SsdPipeline
    from tvm_detops.pipelines._ssd_priors import CaffePriors, MediapipePriors, TensorflowPriors
    from tvm_detops.pipelines._yolo import YoloHead, YoloPipeline

__all__ = [
    "CaffePriors",
    "DecodedPipeline",
    "Detections",
    "DflPipeline",
    "Geometry",
    "MediapipePriors",
    "PaddedDetections",
    "Pipeline",
    "SsdPipeline",
    "TensorflowPriors",
    "YoloHead",
    "YoloPipeline",
    "YoloxPipeline",
    "load_pipeline",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "_anchor_free": ["DflPipeline", "YoloxPipeline"],
            "_decoded": ["DecodedPipeline"],
            "_detections": ["Detections", "PaddedDetections"],
            "_files": ["load_pipeline"],
            "_geometry": ["Geometry"],
            "_pipeline": ["Pipeline"],
            "_ssd": ["SsdPipeline"],
            "_ssd_priors": ["CaffePriors", "MediapipePriors", "TensorflowPriors"],
            "_yolo": ["YoloHead", "YoloPipeline"],
        },
    )
