"""Signs that a pipeline file does not describe the model, although the heads' shapes fit it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tvm_detops.pipelines._decoded import DecodedPipeline
from tvm_detops.pipelines._pipeline import Pipeline

HIGHEST_LIKELY_SCORE = 1.1  # quantisation can put one a little over 1
USUAL_STRIDES = ((8, 16, 32), (16, 32), (8, 16, 32, 64), (4, 8, 16, 32))


def doubts(pipeline: Pipeline, heads: Sequence[Any], maps_to_picture: bool) -> Iterator[str]:
    images = [found for found in pipeline(*heads) if len(found)]
    if any(found.scores[0] > HIGHEST_LIKELY_SCORE for found in images):
        yield "some scores are over 1; check quantization, and whether the scores still need a sigmoid"
    if not isinstance(pipeline, DecodedPipeline):
        return
    reach, size = [np.abs(found.boxes).max(axis=1) for found in images], pipeline.input_size
    if reach and pipeline.box_units == "pixels" and max(map(np.max, reach)) < 2:
        yield 'every box lies within 2 pixels of the corner; the model may need box_units = "fractions"'
    if reach and size and pipeline.box_units == "fractions" and min(map(np.min, reach)) > 2 * max(size):
        yield 'every box reaches far outside the input; the model may need box_units = "pixels"'
    if size and maps_to_picture:
        count = pipeline._read([heads[0].shape]).anchors
        cells = [sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides) for strides in USUAL_STRIDES]
        if count not in (*cells, *(3 * one for one in cells)):
            yield f"{count} boxes are unusual for input_size {list(size)}; if that is wrong, so are the boxes"
