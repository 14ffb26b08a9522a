"""Fast, exact detection operators, compiled with TVM."""

from typing import TYPE_CHECKING

from tvm_detops import pipelines
from tvm_detops.ops._indices import PaddedIndices
from tvm_detops.ops._nms import Nms, nms
from tvm_detops.ops._quantized import Quantized
from tvm_detops.runtime.lazy import lazy_names
from tvm_detops.runtime.threads import get_threads, set_threads
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.version import __version__

if TYPE_CHECKING:
    from tvm_detops.pipelines import (
        CaffePriors,
        DecodedPipeline,
        Detections,
        DflPipeline,
        Geometry,
        MediapipePriors,
        PaddedDetections,
        Pipeline,
        SsdPipeline,
        TensorflowPriors,
        YoloHead,
        YoloPipeline,
        YoloxPipeline,
        load_pipeline,
    )
else:
    __getattr__, __dir__ = lazy_names(__name__, {"pipelines": pipelines.__all__})

__all__ = [
    "CaffePriors",
    "DecodedPipeline",
    "Detections",
    "DetopsError",
    "DflPipeline",
    "Geometry",
    "MediapipePriors",
    "Nms",
    "PaddedDetections",
    "PaddedIndices",
    "Pipeline",
    "Quantized",
    "SsdPipeline",
    "TensorflowPriors",
    "YoloHead",
    "YoloPipeline",
    "YoloxPipeline",
    "__version__",
    "get_threads",
    "load_pipeline",
    "nms",
    "set_threads",
]
