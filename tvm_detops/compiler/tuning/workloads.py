"""The inputs that a variant is timed and checked on. There are several, so that no schedule is fitted to one."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tvm_detops.spec import plans, scenes
from tvm_detops.spec.limits import MAX_BOXES
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import SCRATCH, Tensor
from tvm_detops.spec.variants import LARGEST, Variant


class Workload(NamedTuple):
    arguments: list[Any]  # all but the scratch
    inputs: list[Any]  # the float tensors among them that a user supplies
    outputs: list[Any]


def workloads(variant: Variant, seed: int) -> list[Workload]:
    plan, rng = KERNELS[variant.kernel].plan, np.random.default_rng(seed)
    if isinstance(plan, plans.YoloDecodePlan):
        cases = _yolo_decode(plan, variant, rng)
    elif isinstance(plan, plans.PriorPlan):
        cases = _priors()
    else:
        cases = (_scored_boxes if isinstance(plan.source, plans.ScoredBoxes) else _yolo_heads)(variant, rng)
    return [_arrange(plan, values) for values in cases]


def spoil(workload: Workload, seed: int) -> None:
    """Adds what a wrong schedule is most likely to trip on: ties, NaN and infinities."""
    rng = np.random.default_rng(seed)
    for array in workload.inputs:
        np.round(array, 1, out=array)
        array.flat[rng.integers(array.size, size=1 + array.size // 200)] = [np.nan, np.inf, -np.inf]


def _arrange(plan: plans.Plan, values: dict[str, Any]) -> Workload:
    """Puts named values in the kernel's order, and adds outputs. Sizes that no input has are in `values["sizes"]`."""
    workload, sizes = Workload([], [], []), dict(values["sizes"])
    for argument in plan.arguments:
        if argument is SCRATCH:
            continue
        if not isinstance(argument, Tensor):
            value = values[argument.name]
        elif argument.is_output:
            value = np.zeros([sizes.get(extent, extent) for extent in argument.shape], argument.dtype)
            workload.outputs.append(value)
        else:
            value = np.array(values[argument.name], argument.dtype)
            sizes |= {
                name: size for name, size in zip(argument.shape, value.shape, strict=True) if isinstance(name, str)
            }
            if argument.name.startswith(("head", "boxes", "scores")):
                workload.inputs.append(value)
        workload.arguments.append(value)
    return workload


def _scored_boxes(variant: Variant, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    most = variant.shapes.get("boxes", (1, LARGEST))[1]
    # Boxes, the side of their square, boxes for each object, and the IoU threshold.
    cases = [(most // 5, 640, 10, 0.45), (most // 2, 1333, 15, 0.5), (most, 640, 4, 0.6)]
    if most == LARGEST:
        cases = [(500, 640, 20, 0.45), (1200, 1333, 15, 0.5), (2000, 1333, 10, 0.5), (5000, 1333, 15, 0.6)]
        cases += [(20_000, 2000, 15, 0.5), (4000, 10_000, 1, 0.5)]
    for count, side, per_object, iou in cases:
        boxes = scenes.clustered_boxes(rng, count, side, per_object)
        yield {
            "boxes": boxes,
            "scores": scenes.distinct_scores(rng, count),
            "labels": (boxes[:, 0] + boxes[:, 2]) // 400,  # most boxes of one object share a class
            "box_format": 0,
            "lowest_score": -math.inf,
            "iou_threshold": iou,
            "top_k": MAX_BOXES,
            "padded": 0,
            "sizes": {"rows": count},
        }


def _yolo_heads(variant: Variant, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    for threshold, objects, side in ((0.25, 5, 320), (0.25, 20, 640), (0.05, 10, 416), (0.001, 20, 640)):
        classes, shapes = 80, [(1, 255, side // stride, side // stride) for stride in (8, 16, 32)]
        if fixed := variant.fixed:
            axes, classes = ("channels", "height", "width"), fixed["classes"]
            slots = [
                (1, fixed[f"{axes[0]}{n}"], fixed[f"{axes[1]}{n}"], fixed[f"{axes[2]}{n}"])
                for n in range(plans.MAX_HEADS)
            ]
            shapes = [shape for shape in slots if shape != plans.UNUSED_HEAD_SHAPE]
        planes = [
            (stride * (2 + anchor), stride * (2 + anchor), stride, 1.0)
            for _, channels, height, width in shapes
            for stride in [side / max(height, width)]
            for anchor in range(channels // (5 + classes))
        ]
        found = [(box, int(rng.integers(classes))) for box in scenes.clustered_boxes(rng, objects, side, 1).tolist()]
        heads = scenes.heads_with_objects(rng, shapes, planes, classes, found)
        heads += [np.ones(plans.UNUSED_HEAD_SHAPE, np.float32)] * (plans.MAX_HEADS - len(heads))
        yield {
            **{f"head{slot}": head for slot, head in enumerate(heads)},
            "planes": planes,
            "classes": classes,
            "multi_label": int(threshold < 0.1),
            "class_agnostic": 0,
            "lowest_score": threshold,
            "iou_threshold": 0.45,
            "top_k": MAX_BOXES,
            "pictures": np.ones((1, 3, 2)),
            "to_picture": 0,
            "padded": 0,
            "sizes": {"images": 1, "rows": 300},
        }


def _yolo_decode(plan: plans.YoloDecodePlan, variant: Variant, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Mostly at thresholds that are used in practice, and once with every box decoded."""
    fixed, few_classes = variant.fixed, "classes" not in variant.shapes
    for threshold, side, few, many in ((0.01, 40, 1, 80), (0.005, 76, 3, 20), (0.005, 38, 10, 80), (0.0, 19, 4, 80)):
        classes, anchors = fixed.get("classes", few if few_classes else many), fixed.get("anchors", 3)
        height, width = fixed.get("height", side), fixed.get("width", side)
        head = scenes.noise_head(rng, anchors, classes, height, width)
        ious = rng.normal(-3, 1, (1, anchors * plan.iou_aware, height, width))
        yield {
            "head": np.concatenate([ious, head], axis=1),
            "image_sizes": [[480, 640]],
            "anchor_sizes": rng.integers(10, 200, (anchors, 2)),
            "threshold": threshold,
            "stride": 16.0,
            "scale_x_y": 1.05,
            "iou_factor": 0.4,
            "clip": 1,
            "sizes": {"rows": anchors * height * width, "classes": classes},
        }


def _priors() -> Iterator[dict[str, Any]]:
    for side, ratios in ((38, (1, 2, 0.5)), (19, (1, 2, 0.5, 3, 1 / 3)), (64, (1,))):
        yield {
            "recipes": [(30, 60, 1), *((30, 30, ratio) for ratio in ratios)],
            "variance": [0.1, 0.1, 0.2, 0.2],
            **{"image_width": 300.0, "image_height": 300.0, "step_x": 0.0, "step_y": 0.0, "offset": 0.5, "clip": 0},
            "sizes": {"height": side, "width": side},
        }
