"""Random calls of the YOLO families."""

import numpy as np
from references.stages import sigmoid
from support import inputs
from support.inputs import F, choose

from cases.draw import flag

MOST_TENSORS = 12


def _anchor_head(scene, keys, anchors, grid, by_anchor):
    count, ready, is_aware = anchors * grid[0] * grid[1], keys["activated"], keys["iou_aware_factor"] is not None
    boxes = scene.normal(count, 4, 0, 0.7)
    if scene.is_crowd:
        boxes[..., 2:] = boxes[..., 2:] / 8 - 4 * scene.is_small(count)
    if ready:
        activated = np.s_[..., : 4 if keys["box_coding"] == "yolov5" else 2]
        boxes[activated] = sigmoid(boxes[activated])
    objectness = scene.scores(count, 1, ready, 1.5)
    if is_aware:
        activate = sigmoid if ready else np.asarray
        objectness = scene.corrupt(activate(scene.logits(count, 1, 1.5).round().clip(-2, 3)), "scores", [np.nan])
        ious = activate(scene.logits(count, 1, 1).round().clip(-2, 3) + F(0.5))
    channels = [scene.corrupt(boxes, "boxes"), objectness, scene.scores(count, scene.classes, ready), scene.tail(count)]
    values = np.concatenate(channels, -1).reshape(scene.images, anchors, *grid, -1)
    if by_anchor:
        return values
    values = np.moveaxis(values, 1, 3).reshape(scene.images, *grid, -1)
    return scene.lay_out(np.concatenate([ious.reshape(scene.images, *grid, -1), values], -1) if is_aware else values)


def anchor_based(scene):
    rng = scene.rng
    each = choose(rng, *(count for count in (1, 2, 3, 3, 4) if scene.anchors % count == 0))
    input_size, strides, grids = scene.grids(scene.anchors // each, 6)
    counts = [each if scene.bands or scene.is_crowd or flag(rng, 0.8) else choose(rng, 1, 2, 5) for _ in strides]
    sides = np.array([2, 3]) * max(input_size) if scene.is_crowd else (8, 90)
    keys = {
        "family": "yolo_anchors",
        "input_size": input_size,
        "heads": [
            {"stride": stride, "anchors": rng.uniform(*sides, (count, 2)).tolist(), "scale_x_y": choose(rng, None, 1.2)}
            for stride, count in zip(strides, counts, strict=True)
        ],
        "box_coding": choose(rng, "yolov3", "yolov5"),
        "activated": flag(rng, 0.3),
        "iou_aware_factor": choose(rng, None, None, None, None, 0.37, 0.61),
    }
    is_aware = keys["iou_aware_factor"] is not None
    keys["ignores_lone_class"] = not is_aware and scene.anchors % 2 == 0
    by_anchor = not is_aware and flag(rng, 0.25)
    tensors = [scene.store(_anchor_head(scene, keys, *head, by_anchor)) for head in zip(counts, grids, strict=True)]
    return scene.call(keys, tensors, exact_scores=keys["activated"] and not is_aware)


def _anchor_free(scene, keys, names, draw_boxes):
    """Whole or in parts; as maps, flattened or joined. `draw_boxes(count, input_in_strides)` gives box channels."""
    rng, ready = scene.rng, keys["activated"]
    names = [*names, "extras"] if scene.keypoints or scene.extra_channels else list(names)
    parts = rng.permutation([*names, "ignored"] if flag(rng, 0.3) else names).tolist() if flag(rng) else None
    input_size, strides, grids = scene.grids(scene.anchors, min(MOST_TENSORS // len(parts or ["whole"]), 5))
    heads = []
    for stride, (height, width) in zip(strides, grids, strict=True):
        count = height * width
        head = {
            "boxes": draw_boxes(count, max(input_size) / stride),
            "objectness": scene.scores(count, 1, ready, 1.5),
            "classes": scene.scores(count, scene.classes, ready),
            "extras": scene.tail(count),
            "ignored": scene.normal(count, 1),
        }
        heads.append([head[part] for part in parts] if parts else [np.concatenate([head[name] for name in names], -1)])
    form, grouped_by = choose(rng, "maps", "maps", "flat", "joined"), choose(rng, "head", "part") if parts else "head"
    if form == "joined":
        heads = [[np.concatenate(part, 1) for part in zip(*heads, strict=True)]]
    rows = [
        [scene.lay_out(part, grids[at] if form == "maps" else None) for part in head] for at, head in enumerate(heads)
    ]
    tensors = [scene.store(part) for row in (rows if grouped_by == "head" else zip(*rows, strict=True)) for part in row]
    keys |= {"input_size": input_size, "strides": strides, "parts": parts, "grouped_by": grouped_by}
    return scene.call(keys, tensors, exact_scores=ready)


def yolox(scene):
    def boxes(count, input_in_strides):
        values = scene.normal(count, 4, 0.6, 0.5)
        if scene.is_crowd:
            values[..., 2:] = values[..., 2:] / 8 + ~scene.is_small(count) * np.log(2 * input_in_strides)
        return scene.corrupt(values, "boxes")

    keys = {"family": "yolox", "activated": flag(scene.rng)}
    return _anchor_free(scene, keys, ["boxes", "objectness", "classes"], boxes)


def dfl(scene):
    bins = choose(scene.rng, 16, 17) if scene.is_crowd else choose(scene.rng, 1, 2, 7, 8, 16, 16, 17)
    bins = 1 if scene.is_crowd and scene.anchors > 1000 else bins  # no distribution reaches across so many cells

    def boxes(count, input_in_strides):
        if scene.is_crowd:
            wide = ~scene.is_small(count)
            if bins == 1:
                return scene.normal(count, 4, 1, 0.05) * F(1 + wide * input_in_strides)
            return scene.normal(count, 4 * bins) + 6 * F(np.arange(4 * bins) % bins == wide * (bins - 1))
        if bins == 1:
            return scene.corrupt(scene.normal(count, 4, 1.5), "boxes")
        return scene.corrupt(scene.normal(count, 4 * bins, 0, 2), "boxes", [np.nan, -np.inf, -np.inf])

    keys = {"family": "yolo_dfl", "bins": bins, "activated": flag(scene.rng, 0.4)}
    return _anchor_free(scene, keys, ["boxes", "classes"], boxes)


def ready_boxes(scene, box_format):
    """From 0 to about 1, and often on a lattice on which an IoU meets the threshold exactly."""
    kind = choose(scene.rng, "lattice", "lattice", "crowded", "clustered", "identical", "flipped")
    if scene.is_crowd:
        small, start = scene.is_small(scene.anchors), np.abs(scene.normal(scene.anchors, 2, 0, 0.1))
        boxes = np.concatenate([start + small * start * 3, start + small * start * 3 + np.where(small, 0.05, 0.8)], -1)
    else:
        boxes = np.array([inputs.boxes(scene.rng, scene.anchors, kind) for _ in range(scene.images)])
        boxes /= 2 ** np.ceil(np.log2(max(boxes.max(), 1)))
    first, last = boxes[..., :2], boxes[..., 2:]
    pairs = {"xyxy": (first, last), "xywh": (first, last - first), "cxcywh": ((first + last) / 2, last - first)}
    return np.concatenate(pairs[box_format], -1).astype(F)


def decoded(scene):
    rng, count = scene.rng, scene.anchors
    keys = {
        "family": "yolo_decoded",
        "input_size": choose(rng, [256, 256], [640, 384], [75, 100]),
        "objectness": flag(rng),
        "box_units": choose(rng, "pixels", "fractions"),
        "box_format": choose(rng, "cxcywh", "cxcywh", "xyxy", "xywh"),
    }
    keys["ignores_lone_class"] = count % 2 == 0
    unit = 64 if keys["box_units"] == "pixels" and scene.storage != "q8" else 1  # scores share the boxes' scale
    channels = [
        scene.corrupt(ready_boxes(scene, keys["box_format"]) * unit, "boxes"),
        scene.scores(count, int(keys["objectness"]), True, 1.5),
        scene.scores(count, scene.classes, True),
        scene.tail(count) * unit,
    ]
    return scene.call(keys, [scene.store(scene.lay_out(np.concatenate(channels, -1)))], True, True)


CALLS = {"yolo": (anchor_based, anchor_based, yolox), "decoded": (decoded,), "dfl": (dfl,)}
