"""Fast, exact detection operators, compiled with TVM."""

from tvm_detops.ops._indices import PaddedIndices
from tvm_detops.ops._nms import Nms, nms
from tvm_detops.ops._stored import Quantized
from tvm_detops.pipelines import Detections, Geometry, PaddedDetections, YoloHead, YoloPipeline, load_pipeline
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.version import __version__

__all__ = [
    "Detections",
    "DetopsError",
    "Geometry",
    "Nms",
    "PaddedDetections",
    "PaddedIndices",
    "Quantized",
    "YoloHead",
    "YoloPipeline",
    "__version__",
    "load_pipeline",
    "nms",
]
