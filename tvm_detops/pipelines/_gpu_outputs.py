"""A pipeline's outputs on a GPU. Each call has its own, and results are views of them, which take no launch."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm_detops.ops._launch import Launch
from tvm_detops.pipelines._detections import Detections, PaddedDetections
from tvm_detops.pipelines._outputs import OutputSize
from tvm_detops.runtime.gpu.arrays import GpuArray


def gpu_launch(kernel: str, size: OutputSize, is_empty: bool, settings: Mapping[str, Any]) -> Launch:
    extra_values = size.images * size.rows * size.extra_width
    sizes = {"images": size.images, "rows": size.rows, "extra_values": max(extra_values, 1)}
    return Launch(kernel, sizes, is_empty, **settings)


def gpu_results(
    outputs: Sequence[GpuArray], size: OutputSize, padded: bool, names: Sequence[str] | None, num_classes: int
) -> Any:
    *fields, extras, counts = (output.tensor for output in outputs)
    each, point_values, optional = size[:2], size.keypoints * size.keypoint_values, [None, None]
    if size.extra_width:
        extras = extras[: size.images * size.rows * size.extra_width].reshape((*each, size.extra_width))
        optional = [
            extras[..., :point_values].reshape((*each, *size[2:4])) if size.keypoints else None,
            extras[..., point_values:] if size.extra_channels else None,
        ]
    if padded:
        return PaddedDetections(*fields, counts, *optional)  # type: ignore[call-arg]
    return [
        Detections(*(None if one is None else one[image, :count] for one in (*fields, *optional)), names, num_classes)  # type: ignore[call-arg]
        for image, count in enumerate(counts.tolist())
    ]
