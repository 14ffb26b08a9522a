"""Seeded outputs for each preset's model. Nothing here reads a preset, so a wrong one cannot cancel out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState  # whose numbers, unlike a Generator's, never change

PICTURE = 1280, 1200  # letterboxed into every model's input, it has whole sides and whole padding
CROWD = 1200  # more than any upstream keeps


class Head(NamedTuple):
    """What a detector sees, before it is coded. Each array is [anchors of a cell, rows, columns, values]."""

    objectness: np.ndarray
    classes: np.ndarray
    shift: np.ndarray  # of a box's centre from its cell's, in cells
    growth: np.ndarray  # the logarithm of its sides over its anchor's

    @property
    def scores(self) -> np.ndarray:
        return self.objectness * self.classes

    def see(self, at: tuple[int, ...], label: int, score: float, growth: np.ndarray | float) -> None:
        self.objectness[at], self.classes[at][label], self.growth[at] = score**0.4, score**0.6, growth


Tensors = list[np.ndarray]


class Model(NamedTuple):
    code: Callable[[list[Head], RandomState], Tensors]
    grids: Sequence[int]
    anchors: Sequence[int] = (1,) * 3
    classes: int = 80
    objects: int = 60
    echoes: int = 2  # neighbouring cells that see an object too


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def _logit(shares: np.ndarray) -> np.ndarray:
    return np.log(shares / (1 - shares))


def _background(model: Model, rng: RandomState) -> list[Head]:
    return [
        Head(
            _sigmoid(rng.uniform(-10, -4, (anchors, side, side, 1))),
            rng.uniform(0.0005, 0.05, (anchors, side, side, model.classes)),
            *rng.uniform(-0.45, 0.45, (2, anchors, side, side, 2)),
        )
        for anchors, side in zip(model.anchors, model.grids, strict=True)
    ]


def _add_street(model: Model, heads: list[Head], rng: RandomState) -> None:
    """Objects of every score on every anchor. Some pass for two classes, and their echoes have every overlap."""
    slots = [(head, anchor) for head in heads for anchor in range(len(head.shift))]
    scores = np.linspace(0.98, 0.2, model.objects) - rng.uniform(0, 0.005, model.objects)
    for number, score in enumerate(scores):
        head, anchor = slots[number % len(slots)]
        side = head.shift.shape[1]
        label, other = 2 * number % model.classes, (2 * number + 1) % model.classes
        cell, growth = rng.randint(side, size=2), rng.uniform(-0.5, 0.7, 2)
        head.see((anchor, *cell), label, score, growth)
        if number % 5 == 0 and other != label:
            head.classes[anchor, *cell, other] = 0.85 * head.classes[anchor, *cell, label]
        for step in [(0, 1), (1, 0)][: model.echoes]:
            if max(cell + step) < side:
                seen_as, weaker = other if number % 7 == 0 else label, score * rng.uniform(0.8, 0.99)
                head.see((anchor, *cell + step), seen_as, weaker, growth + rng.uniform(-0.1, 0.1, 2))


def _add_crowd(model: Model, heads: list[Head], rng: RandomState) -> None:
    """Small objects, each in a cell of its own."""
    head, side = heads[np.argmax(model.grids)], max(model.grids)
    head.shift[:] = 0
    for cell in rng.permutation(side * side)[: min(CROWD, side * side // 2)]:
        head.see((0, *divmod(cell, side)), rng.randint(model.classes), rng.uniform(0.6, 0.98), -1.0)


def _joined(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, -1)


def _planes(values: np.ndarray) -> np.ndarray:
    """[1, channels, rows, columns]"""
    return np.moveaxis(values, -1, 1).reshape(1, -1, *values.shape[1:3])


def _rows(heads: Sequence[np.ndarray]) -> np.ndarray:
    """[1, anchors, values]"""
    return np.concatenate([values.reshape(1, -1, values.shape[-1]) for values in heads], 1)


def _cell_by_cell(heads: Sequence[np.ndarray]) -> np.ndarray:
    return _rows([np.moveaxis(values, 0, 2) for values in heads])


def _boxes(head: Head) -> np.ndarray:
    """Centres and sizes, as fractions of the input."""
    side = head.shift.shape[1]
    centres = np.stack(np.meshgrid(range(side), range(side)), -1) + 0.5
    return _joined(centres + head.shift, 4 * np.exp(head.growth)) / side


def _anchor_logits(heads: list[Head], rng: RandomState) -> Tensors:
    return [
        _planes(_joined(_logit(head.shift + 0.5), head.growth, _logit(head.objectness), _logit(head.classes)))
        for head in heads
    ]


def _with_iou_logits(heads: list[Head], rng: RandomState) -> Tensors:
    ious = [_planes(rng.uniform(0, 3, head.objectness.shape)) for head in heads]
    return [np.concatenate(parts, 1) for parts in zip(ious, _anchor_logits(heads, rng), strict=True)]


def _decoded_with_objectness(heads: list[Head], rng: RandomState) -> Tensors:
    return [_rows([_joined(_boxes(head) * 640, head.objectness, head.classes) for head in heads])]


def _decoded(heads: list[Head], rng: RandomState, unit: int = 640) -> Tensors:
    return [_rows([_joined(_boxes(head) * unit, head.scores) for head in heads]).transpose(0, 2, 1)]


def _with_keypoints(heads: list[Head], rng: RandomState) -> Tensors:
    [output] = _decoded(heads, rng)
    points = output[:, :2] + output[:, 2:4] * rng.uniform(-0.5, 0.5, (17, 2, 8400))
    return [np.hstack([output, np.hstack([points, rng.uniform(0, 1, (17, 1, 8400))]).reshape(1, 51, 8400)])]


def _with_coefficients(heads: list[Head], rng: RandomState) -> Tensors:
    return [np.hstack([*_decoded(heads, rng), rng.uniform(-2, 2, (1, 32, 8400))])]


def _bins_and_classes(heads: list[Head], rng: RandomState) -> Tensors:
    tensors = []
    for head in heads:
        distances = _joined(*(2 * np.exp(head.growth) + sign * head.shift for sign in (-1, 1)))
        bins = 7 - 3 * np.sqrt(np.abs(np.arange(16) - distances[..., None]) ** 2.5 + 0.1).clip(max=4)
        tensors += [_planes(bins.reshape(*distances.shape[:3], 64)), _planes(_logit(head.scores))]
    return tensors


def _whole_dfl_heads(heads: list[Head], rng: RandomState) -> Tensors:
    parts = _bins_and_classes(heads, rng)
    return [np.hstack(pair) for pair in zip(parts[::2], parts[1::2], strict=True)]


def _yolox(heads: list[Head], rng: RandomState) -> Tensors:
    return [_rows([_joined(head.shift + 0.5, head.growth + 1.2, head.objectness, head.classes) for head in heads])]


def _ssd(heads: list[Head], rng: RandomState, activate: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Tensors:
    deltas = _cell_by_cell([_joined(head.shift * 4, head.growth * 5) for head in heads])
    scores = _cell_by_cell([head.scores for head in heads])
    return [deltas, activate(_joined((1 - scores.sum(-1, keepdims=True)).clip(0.01), scores))]


def _blazeface(heads: list[Head], rng: RandomState) -> Tensors:
    boxes = _cell_by_cell(
        [_joined(head.shift, 1.3 * np.exp(head.growth)) * 128 / head.shift.shape[1] for head in heads]
    )
    points = np.tile(boxes[..., :2], 6) + np.tile(boxes[..., 2:], 6) * rng.uniform(-0.4, 0.4, (1, 896, 12))
    return [_joined(boxes, points), _logit(_cell_by_cell([head.scores for head in heads]))]


_AT_640, _THREE = (80, 40, 20), (3, 3, 3)
MODELS = {
    "mediapipe-face": Model(_blazeface, (16, 8), (2, 6), classes=1, objects=30),
    # No two boxes of a class overlap, since PP-YOLO would lower their scores.
    "ppyolo": Model(_with_iou_logits, (19, 38, 76), _THREE, objects=40, echoes=0),
    "ssd-mobilenet": Model(_ssd, (19, 10, 5, 3, 2, 1), (3, 6, 6, 6, 6, 6), classes=90, objects=45),
    "ssd300": Model(partial(_ssd, activate=np.log), (38, 19, 10, 5, 3, 1), (4, 6, 6, 6, 4, 4), classes=20),
    "yolov3": Model(_anchor_logits, (13, 26, 52), _THREE, objects=80),
    "yolov3-tiny": Model(_anchor_logits, (13, 26), (3, 3)),
    "yolov4": Model(_anchor_logits, (76, 38, 19), _THREE),
    "yolov4-tiny": Model(_anchor_logits, (13, 26), (3, 3)),
    **dict.fromkeys(("yolov5", "yolov7", "yolov7-tiny"), Model(_anchor_logits, _AT_640, _THREE)),
    **dict.fromkeys(("yolov5-decoded", "yolov7-decoded"), Model(_decoded_with_objectness, _AT_640, _THREE)),
    "yolov8": Model(_decoded, _AT_640),
    "yolov8-pose": Model(_with_keypoints, _AT_640, classes=1),
    "yolov8-raw": Model(_whole_dfl_heads, _AT_640),
    "yolov8-raw-split": Model(_bins_and_classes, _AT_640),
    "yolov8-seg": Model(_with_coefficients, _AT_640),
    "yolov8-tflite": Model(partial(_decoded, unit=1), _AT_640),
    "yolox": Model(_yolox, _AT_640),
}


def scenes_of(preset: str) -> list[str]:
    """With one class, YOLOv7 scores a box as YOLOv5 does not."""
    return ["street", "crowd", "one class"] if preset.startswith(("yolov5", "yolov7")) else ["street", "crowd"]


def outputs(preset: str, scene: str) -> Tensors:
    model, rng = MODELS[preset], RandomState(0)
    if scene == "one class":
        model = model._replace(classes=1)
    heads = _background(model, rng)
    (_add_crowd if scene == "crowd" else _add_street)(model, heads, rng)
    return [np.ascontiguousarray(tensor, np.float32) for tensor in model.code(heads, rng)]
