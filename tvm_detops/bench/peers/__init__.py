"""Other libraries at their best: one thread, tensors made beforehand, no copy of the outputs.

Each is imported only when it is prepared, so that a missing one is reported and the rest still run.
"""

from tvm_detops.bench.peers.onnxruntime import nms as onnxruntime_nms
from tvm_detops.bench.peers.paddle import nms as paddle_nms
from tvm_detops.bench.peers.paddle import operator as paddle_operator

__all__ = ["onnxruntime_nms", "paddle_nms", "paddle_operator"]
