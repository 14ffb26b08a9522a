"""A pipeline's call, worked out from shapes and types alone, so that it can be made from C."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tvm_detops.ops._launch import settings_of
from tvm_detops.pipelines._anchor_free import IGNORED, _AnchorFree
from tvm_detops.pipelines._grids import GridPipeline
from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.pipelines._ssd import SsdPipeline
from tvm_detops.pipelines._yolo import YoloPipeline
from tvm_detops.runtime.tensors import Shape, Tensor
from tvm_detops.spec.fixed_call import FixedCall, FixedPriors, Head
from tvm_detops.spec.registry import KERNELS

_STORAGES = {"float32": "float32", "float16": "float16", "uint8": "q8", "int8": "q8"}


def fixed_call(pipeline: Pipeline, heads: Sequence[Head], sample: Sequence[Tensor] = ()) -> FixedCall:
    """Raises `ValueError` if the heads do not fit, or a `sample` of them contradicts the pipeline.

    Their batch size does not matter.
    """
    pipeline, is_ssd = replace(pipeline, padded=False), isinstance(pipeline, SsdPipeline)
    if sample and not is_ssd:
        pipeline._read([head.shape for head in heads], sample)  # whose advice is surer
    pipeline.output_shapes(*(head.shape for head in heads))
    slots = 2 if is_ssd else len(heads)
    batched = pipeline._read([head.shape for head in heads[:slots]]).shapes
    heads = [*(Head(one.dtype, (1, *shape[1:])) for one, shape in zip(heads, batched, strict=False)), *heads[slots:]]
    storages = {_STORAGES.get(head.dtype, "") for head in heads[:slots]}
    if len(storages) > 1 or "" in storages or not all(math.prod(head.shape) for head in heads):
        found = ", ".join(map(str, heads))
        raise ValueError(f"the heads must be all float32, all float16 or all 8-bit, and not empty, but are {found}")
    storage, shapes = storages.pop(), [head.shape for head in heads[:slots]]
    kernel, reading = pipeline._kernel(storage).name, pipeline._read(shapes)
    values = pipeline._all_settings(reading, [_quantisation(pipeline, *one) for one in enumerate(heads[:slots])])
    names = (one.name for one in KERNELS[kernel].plan.settings)
    priors = _priors(pipeline, heads) if isinstance(pipeline, SsdPipeline) else None
    if sample:
        pipeline._examine_sample(sample)
    return FixedCall(
        kernel,
        storage,
        heads,
        slots,
        settings=dict(zip(names, settings_of(kernel, values), strict=False)),
        priors=priors,
        rows=reading.output_size.rows,
        classes=pipeline._classes,
        class_names=pipeline.class_names,
        input_size=pipeline._input_size_for(shapes) if isinstance(pipeline, GridPipeline) else pipeline.input_size,
        resize=pipeline.resize,
    )


def _quantisation(pipeline: Pipeline, index: int, head: Head) -> tuple[float, int, int]:
    if _STORAGES[head.dtype] != "q8":
        return 0.0, 0, 0
    if index >= len(pipeline.quantization or ()):
        raise ValueError(f"head {index} holds {head.dtype} with no scale; give `quantization` an entry for each tensor")
    (scale, zero_point), sign_bit = (pipeline.quantization or ())[index], 128 * (head.dtype == "int8")
    if not 0 <= zero_point + sign_bit <= 255:
        raise ValueError(f"quantization[{index}] has the zero point {zero_point}, which does not fit {head.dtype}")
    return scale, zero_point, sign_bit


def _priors(pipeline: SsdPipeline, heads: Sequence[Head]) -> FixedPriors:
    if pipeline.priors:
        rounded = pipeline.rounds_uint8_priors and heads[0].dtype == "uint8"
        return FixedPriors(partial(pipeline.priors._table, pipeline._size, rounded))
    if _STORAGES.get(heads[2].dtype) not in ("float32", "q8"):
        raise ValueError(f"from C, the priors must be float32 or 8-bit, not {heads[2].dtype}")
    return FixedPriors(None, *_quantisation(pipeline, 2, heads[2]))


def usual_heads(pipeline: Pipeline) -> list[Head]:
    """At `input_size`, with a tensor for each grid or part of one. Raises `ValueError` if the options do not tell."""
    nchw = pipeline.layout == "nchw"
    shapes = [(1, channels, *grid) if nchw else (1, *grid, channels) for channels, grid in _usual_views(pipeline)]
    if pipeline.layout == "auto":
        raise ValueError('it does not give the heads\' layout, "nchw" or "nhwc"')
    return [Head(_usual_dtype(pipeline), shape) for shape in shapes]


def _usual_views(pipeline: Pipeline) -> list[tuple[int, Shape]]:
    """Each tensor's channels and grid."""
    if isinstance(pipeline, GridPipeline) and not pipeline.input_size:
        raise ValueError("it does not give input_size")
    if isinstance(pipeline, YoloPipeline):
        each = 5 + pipeline._classes + pipeline._extra_width + (pipeline.iou_aware_factor is not None)
        return [(len(head.anchors) * each, pipeline._usual_grid(head.stride, "")) for head in pipeline.heads]
    if isinstance(pipeline, _AnchorFree) and IGNORED not in (pipeline.parts or ()):
        sizes, grids = pipeline._channels(), [pipeline._usual_grid(stride, "") for stride in pipeline.strides]
        parts = [sizes[part] for part in pipeline.parts] if pipeline.parts else [sum(sizes.values())]
        if pipeline.grouped_by == "head":
            return [(channels, grid) for grid in grids for channels in parts]
        return [(channels, grid) for channels in parts for grid in grids]
    if isinstance(pipeline, SsdPipeline) and (count := pipeline._usual_anchors()):
        return [(4 + pipeline._extra_width, (count,)), (pipeline._columns, (count,))]
    raise ValueError("such a file cannot give the heads' shapes")


def _usual_dtype(pipeline: Pipeline) -> str:
    if not pipeline.quantization:
        return "float32"
    zero_points = [zero_point for _, zero_point in pipeline.quantization]
    if (min(zero_points) < 0) == (max(zero_points) > 127):
        raise ValueError("its zero points do not tell whether the heads are int8 or uint8")
    return "int8" if min(zero_points) < 0 else "uint8"
