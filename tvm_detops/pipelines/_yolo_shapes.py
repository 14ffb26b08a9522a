"""Whether the shapes of anchor-based heads fit a pipeline, and if not, the likely cause."""

from collections.abc import Sequence

from tvm_detops.runtime.tensors import Shape


def check_head_shapes(shapes: Sequence[Shape], anchors: Sequence[int], strides: Sequence[int], classes: int) -> None:
    if len(shapes) != len(strides):
        raise ValueError(f"the pipeline takes {len(strides)} heads, with strides {list(strides)}, not {len(shapes)}")
    for index, (shape, count) in enumerate(zip(shapes, anchors, strict=True)):
        channels = count * (5 + classes)
        if len(shape) != 4 or shape[1] != channels:
            expected = f"(N, {channels}, H, W) for {count} anchors and {classes} classes"
            raise ValueError(
                f"head {index} must have the shape {expected}, not {shape}{_cause(shape, count, channels)}"
            )
    if len({shape[0] for shape in shapes}) > 1:
        raise ValueError(f"all heads must have the same batch size, not {[shape[0] for shape in shapes]}")
    grids = [shape[2:] for shape in shapes]
    if not _grids_agree(grids, strides):
        reordered = _grids_agree(sorted(grids), sorted(strides, reverse=True))
        cause = "the heads seem to be in another order" if reordered else "check the strides"
        raise ValueError(f"heads with strides {list(strides)} cannot have the grids {grids} for one input; {cause}")


def _cause(shape: Shape, anchors: int, channels: int) -> str:
    if len(shape) == 3 and shape[0] == channels:
        return "; it seems to lack the batch axis"
    if len(shape) == 4 and shape[3] == channels:
        return "; it seems to be NHWC, so transpose it to NCHW"
    if len(shape) == 4 and shape[1] % anchors == 0 and shape[1] > 5 * anchors:
        return f"; that fits num_classes = {shape[1] // anchors - 5}"
    return ""


def _grids_agree(grids: Sequence[Shape], strides: Sequence[int]) -> bool:
    """Some input size gives every grid, whether the network rounds its sizes up or down."""
    return all(
        max((grid[axis] - 1) * stride for grid, stride in zip(grids, strides, strict=True)) + 1
        < min((grid[axis] + 1) * stride for grid, stride in zip(grids, strides, strict=True))
        for axis in range(2)
    )
