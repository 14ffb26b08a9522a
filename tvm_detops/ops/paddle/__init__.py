"""PaddlePaddle's detection operators, with the signatures of `paddle.vision.ops` where it has them."""

from typing import TYPE_CHECKING

from tvm_detops.ops.paddle import _decoding, _nms, _priors, _rois
from tvm_detops.ops.paddle._decoding import *  # noqa: F403
from tvm_detops.ops.paddle._nms import *  # noqa: F403
from tvm_detops.ops.paddle._priors import *  # noqa: F403
from tvm_detops.ops.paddle._rois import *  # noqa: F403

if not TYPE_CHECKING:  # a type checker cannot work this out, and reads the modules' own lists
    __all__ = sorted([*_decoding.__all__, *_nms.__all__, *_priors.__all__, *_rois.__all__])
