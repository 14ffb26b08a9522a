"""What a pipeline's checks say of some outputs, with no kernel run."""

import json
import re

import numpy as np

from tvm_detops import Quantized
from tvm_detops.ops._inputs import unwrapped


def _for_boxes(pipeline, tensors):
    """As a call does, it sets the masks' prototypes aside."""
    if not pipeline.masks:
        return pipeline, tensors
    arrangement = pipeline._segmentation.arrange([unwrapped(tensor).shape for tensor in tensors], (), tensors)
    return arrangement.boxes, arrangement.heads(tensors)


def verdict(pipeline, tensors):
    """The refusal's message, or None. It is as for a call with a geometry for the pipeline's own input size."""
    try:
        pipeline, tensors = _for_boxes(pipeline, tensors)
        pipeline._read_all([unwrapped(tensor).shape for tensor in tensors], tensors)
        pipeline._examine_sample(tensors)
    except ValueError as error:
        return str(error)
    return None


def fits(pipeline, tensors):
    try:
        return bool(pipeline._fit([unwrapped(tensor).shape for tensor in tensors]))
    except ValueError:
        return False


def named_presets(message):
    listed = re.search(r"start from it: (.*?)(\. If none|$)", message)
    return set(re.split(", | or ", re.sub(r" \(.*?\)", "", listed[1]))) if listed else set()


def advised(message):
    keys = {name: json.loads(value) for name, value in re.findall(r'(\w+) = (\[.*?\]|"\w+"|\w+)', message)}
    return keys | dict.fromkeys(re.findall(r"[Ll]eave out (\w+_\w+)", message))


def quantised(tensor, dtype=np.uint8):
    """Over the tensor's own range."""
    tensor, codes = np.float32(tensor), np.iinfo(dtype)
    low, high = min(tensor.min(), 0), max(tensor.max(), 0)
    scale = float(high - low) / (codes.max - codes.min) or 1.0
    zero_point = round(-float(low) / scale) + codes.min
    return Quantized((tensor / scale + zero_point).round().clip(codes.min, codes.max).astype(dtype), scale, zero_point)
