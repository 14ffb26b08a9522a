"""Android's NNAPI detection operators, as its CPU kernels compute them.

A call's tensors are all float32, all float16, or all `Quantized`, and its results are of the same kind. Quantised
scores and deltas are uint8 or int8; quantised coordinates are 16-bit, with the scale 0.125 and the zero point 0.
"""

from typing import TYPE_CHECKING

from tvm_detops.ops.nnapi import _postprocessing, _regions
from tvm_detops.ops.nnapi._postprocessing import *  # noqa: F403
from tvm_detops.ops.nnapi._regions import *  # noqa: F403

if not TYPE_CHECKING:  # a type checker cannot work this out, and reads the modules' own lists
    __all__ = sorted([*_postprocessing.__all__, *_regions.__all__])
