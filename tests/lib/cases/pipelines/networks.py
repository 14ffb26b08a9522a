"""Outputs that look like a network's, for each way to export one, with the keys that describe them."""

from typing import NamedTuple

import numpy as np
from references.pipelines.priors import generate
from references.stages import sigmoid

from cases.pipelines.call import create

F = np.float32


class Model(NamedTuple):
    keys: dict
    tensors: list

    def pipeline(self, **changes):
        return create(**self.keys | changes)


def _cells(size, strides, per_cell=1):
    """[anchors, 3]: column, row and stride."""
    grids = [(np.mgrid[: -(-size[1] // stride), : -(-size[0] // stride)], stride) for stride in strides]
    levels = [np.c_[columns.ravel(), rows.ravel(), np.full(rows.size, stride)] for (rows, columns), stride in grids]
    return np.concatenate([np.tile(level, (per_cell, 1)) for level in levels]).astype(F)


def _smooth(rng, cells, channels):
    """About N(0, 1), and alike in neighbouring cells."""
    phases = cells[:, :2] @ rng.normal(0, 0.25, (2, channels)) + rng.uniform(0, 7, channels)
    return F(1.3 * np.sin(phases) + rng.normal(0, 0.3, (len(cells), channels)))


def _logits(rng, anchors, classes, scene, usual=-12):
    """A scene is "usual", "empty", "crowded", or that of a network with "random" weights."""
    if scene == "random":
        return F(rng.uniform(-0.1, 0.1, classes) + rng.normal(0, 0.01, (anchors, classes)))
    waves = np.sin(np.arange(anchors)[:, None] * rng.uniform(0.05, 0.1, classes))
    logits = usual + 1.6 * waves + rng.normal(0, 0.3, (anchors, classes))
    found = rng.permutation(anchors)[: {"usual": 30, "empty": 0, "crowded": anchors * 9 // 10}[scene]]
    logits[found, rng.integers(classes, size=len(found))] = rng.normal(1.5, 1, len(found))
    return F(logits)


def _score_logits(rng, anchors, classes, scene, objectness):
    if not objectness:
        return _logits(rng, anchors, classes, scene)
    conditional = _logits(rng, anchors, classes, "crowded" if scene != "random" else scene, -1.5 - np.log(classes))
    return np.c_[_logits(rng, anchors, 1, scene, -9), conditional]


def _maps(rows, size, strides):
    """[1, channels, height, width] for each stride."""
    grids = [(-(-size[1] // stride), -(-size[0] // stride)) for stride in strides]
    parts = np.split(rows, np.cumsum([height * width for height, width in grids[:-1]]))
    return [np.ascontiguousarray(part.T.reshape(1, -1, *grid)) for part, grid in zip(parts, grids, strict=True)]


def decoded(rng, scene="usual", size=(320, 192), strides=(8, 16, 32), per_cell=1, **keys):
    keys = {"family": "yolo_decoded", "num_classes": 5, "input_size": list(size)} | keys
    cells = _cells(size, strides, per_cell)
    centres = (cells[:, :2] + 0.5 + 0.5 * _smooth(rng, cells, 2)) * cells[:, 2:]
    sides = np.exp(1.5 + 0.3 * _smooth(rng, cells, 2)) * cells[:, 2:]
    pair = {"cxcywh": (centres, sides), "xywh": (centres - sides / 2, sides)}
    first, second = pair.get(keys.get("box_format", "cxcywh"), (centres - sides / 2, centres + sides / 2))
    unit = size if keys.get("box_units") == "fractions" else 1
    scores = sigmoid(_score_logits(rng, len(cells), keys["num_classes"], scene, keys.get("objectness")))
    points = [
        np.c_[(centres + sides * rng.normal(0, 0.2, sides.shape)) / unit, rng.random(len(cells))]
        for _ in range(keys.get("keypoints", 0))
    ]
    rows = np.hstack([first / unit, second / unit, scores, *points, _smooth(rng, cells, keys.get("extra_channels", 0))])
    return Model(keys, [np.ascontiguousarray(F(rows if keys.get("objectness") else rows.T))[None]])


def dfl(rng, scene="usual", size=(320, 192), strides=(8, 16, 32), form="maps", **keys):
    keys = {"family": "yolo_dfl", "num_classes": 5, "input_size": list(size), "strides": list(strides)} | keys
    cells, bins = _cells(size, strides), keys.get("bins", 16)
    distances = 3 + _smooth(rng, cells, 4)
    boxes = distances if bins == 1 else (3.5 - 0.5 * np.abs(np.arange(bins) - distances[..., None]))
    logits = _logits(rng, len(cells), keys["num_classes"], scene)
    parts = [F(boxes).reshape(len(cells), -1), sigmoid(logits) if keys.get("activated") else logits]
    rows = np.hstack([*parts, 0.5 * _smooth(rng, cells, keys.get("extra_channels", 0) + 3 * keys.get("keypoints", 0))])
    if form == "split":
        heads = zip(*(_maps(part, size, strides) for part in parts), strict=True)
        return Model(keys | {"parts": ["boxes", "classes"]}, [part for head in heads for part in head])
    return Model(keys, _maps(rows, size, strides) if form == "maps" else [np.ascontiguousarray(rows.T)[None]])


def yolox(rng, scene="usual", size=(320, 192), strides=(8, 16, 32), **keys):
    keys = {"family": "yolox", "num_classes": 5, "input_size": list(size), "strides": list(strides)} | keys
    cells = _cells(size, strides)
    logits = _score_logits(rng, len(cells), keys["num_classes"], scene, True)
    boxes = F([0.5, 0.5, 1.3, 1.3]) + 0.5 * _smooth(rng, cells, 4)
    return Model(keys, [np.c_[boxes, sigmoid(logits) if keys.get("activated", True) else logits][None]])


def anchored(rng, scene="usual", size=(320, 192), strides=(8, 16, 32), **keys):
    heads = [{"stride": stride, "anchors": [[stride * 2, stride * 3], [stride * 4] * 2]} for stride in strides]
    keys = {"family": "yolo_anchors", "num_classes": 5, "box_coding": "yolov5", "heads": heads} | keys
    cells = _cells(size, strides)
    each = [
        np.c_[
            0.6 * _smooth(rng, cells, 4),
            _score_logits(rng, len(cells), keys["num_classes"], scene, True),
            0.5 * _smooth(rng, cells, keys.get("extra_channels", 0)),
        ]
        for _ in range(2)
    ]
    rows = sigmoid(np.hstack(each)) if keys.get("activated") else np.hstack(each)
    return Model(keys | {"input_size": list(size)}, _maps(F(rows), size, strides))


def ssd(rng, scene="usual", size=(320, 192), trained="softmax", **keys):
    """`trained` is the activation that its logits need, whether or not the network applies it."""
    keys = {"family": "ssd", "num_classes": 5, "input_size": list(size), "activation": trained} | keys
    maps = [(-(-size[0] // stride), -(-size[1] // stride)) for stride in (16, 32)]
    priors = generate(size, "caffe", feature_maps=maps, min_sizes=[[24, 40], [70]])
    if keys.get("prior_format") == "corners":
        priors = np.c_[priors[:, :2] - priors[:, 2:] / 2, priors[:, :2] + priors[:, 2:] / 2]
    scores = _logits(rng, len(priors), keys["num_classes"], scene, -6)
    if trained == "softmax" and scene != "random":
        scores[:, 0] = 0
        scores -= scores.mean(axis=1, keepdims=True)
    if keys["activation"] == "none":
        scores = np.exp(scores) / np.exp(scores).sum(1, keepdims=True) if trained == "softmax" else sigmoid(scores)
    priors = priors[:, [1, 0, 3, 2]] if keys.get("axis_order") == "yx" else priors
    return Model(keys, [F(rng.normal(0, 0.8, (1, len(priors), 4))), scores[None], np.ascontiguousarray(F(priors))])


def one_box(box, score=0.9, size=(640, 640), classes=80, unit=(1, 1)):
    """A decoded head of zeros, but for the anchor under this box's centre."""
    head = np.zeros((1, 4 + classes, len(_cells(size, (8, 16, 32)))), F)
    head[0, :5, int(box[1] // 8 * (size[0] // 8) + box[0] // 8)] = [*np.divide(box, np.tile(unit, 2)), score]
    return head
