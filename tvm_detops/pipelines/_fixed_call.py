"""A pipeline's call, worked out from shapes and types alone, so that it can be made from C."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.runtime.tensors import Tensor
from tvm_detops.spec.call import Input
from tvm_detops.spec.fixed_call import FixedCall, Head

_DTYPES = ("float32", "float16", "uint8", "int8")


def fixed_call(pipeline: Pipeline, heads: Sequence[Head], sample: Sequence[Tensor] = ()) -> FixedCall:
    """Raises `ValueError` if the heads do not fit, or a `sample` of them contradicts the pipeline.

    Their batch size does not matter.
    """
    reading = replace(pipeline, padded=False)._read_all([head.shape for head in heads], sample)
    batched = (Head(one.dtype, (1, *shape[1:])) for one, shape in zip(heads, reading.shapes, strict=False))
    heads, count = [*batched, *heads[len(reading.shapes) :]], len(reading.shapes)
    if not all(head.dtype in _DTYPES and math.prod(head.shape) for head in heads[:count]):
        found = ", ".join(map(str, heads))
        raise ValueError(f"the heads must be all float32, all float16 or all 8-bit, and not empty, but are {found}")
    if heads[count:] and heads[count].dtype not in ("float32", "uint8", "int8"):
        raise ValueError(f"from C, the priors must be float32 or 8-bit, not {heads[count].dtype}")
    inputs = [Input(slot, one.shape, np.dtype(one.dtype)) for slot, one in enumerate(heads)]
    if generate := pipeline._prior_maker(inputs[0]):
        inputs.append(Input(count, (reading.anchors, 4)))
    # With no rows a call would have no step.
    bound = replace(pipeline, padded=False, max_detections=max(reading.rows, 1))
    shapes = [head.shape for head in heads[:count]]
    try:
        (step,) = bound._bind([*inputs, Input(len(inputs), (3, 2))], bound._read(shapes)).steps
    except TypeError as error:
        raise ValueError(str(error)) from None
    if sample:
        pipeline._examine_sample(sample)
    rows, size = reading.rows, pipeline._input_size_for(shapes)
    return FixedCall(step, heads, generate, rows, pipeline._classes, pipeline.class_names, size, pipeline.resize)


def usual_heads(pipeline: Pipeline) -> list[Head]:
    """At `input_size`, with a tensor for each grid or part of one. Raises `ValueError` if the options do not tell."""
    if not (views := pipeline._usual_views()):
        raise ValueError("such a file cannot give the heads' shapes")
    if pipeline.layout == "auto":
        raise ValueError('it does not give the heads\' layout, "nchw" or "nhwc"')
    shapes = [(1, channels, *grid) if pipeline.layout == "nchw" else (1, *grid, channels) for channels, grid in views]
    return [Head(_usual_dtype(pipeline), shape) for shape in shapes]


def _usual_dtype(pipeline: Pipeline) -> str:
    if not pipeline.quantization:
        return "float32"
    zero_points = [zero_point for _, zero_point in pipeline.quantization]
    if (min(zero_points) < 0) == (max(zero_points) > 127):
        raise ValueError("its zero points do not tell whether the heads are int8 or uint8")
    return "int8" if min(zero_points) < 0 else "uint8"
