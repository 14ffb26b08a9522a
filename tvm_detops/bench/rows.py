"""The workloads, each with the ratio to its fastest peer that it should reach."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvm_detops import YoloHead, YoloPipeline, nms
from tvm_detops.bench import peers
from tvm_detops.bench.measure import Contender, Race
from tvm_detops.ops import paddle
from tvm_detops.spec import places, scenes

SEED = 2026  # tuning uses other seeds


class Row(NamedTuple):
    name: str
    target: float
    prepare: Callable[[], Race]


def _indices_differ(ours: Any, theirs: Any) -> str | None:
    if np.array_equal(ours, theirs):
        return None
    return f"keeps {len(theirs)} boxes to our {len(ours)}, and {len(np.setxor1d(ours, theirs))} are not in both"


def _arrays_differ(ours: Sequence[Any], theirs: Sequence[Any]) -> str | None:
    for index, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = 1e-6 * np.abs(mine).max(initial=0)  # a corner near 0 is the difference of two large numbers
        if mine.shape != other.shape or not np.allclose(mine, other, rtol=1e-5, atol=tolerance):
            return f"output {index} differs"
    return None


def _write_once(outputs: Sequence[Any]) -> Callable[[], Any]:
    as_bytes = [output.view(np.uint8) for output in outputs]
    return lambda: [output.fill(0) for output in as_bytes]


def _nms(count: int, side: float = 1333, per_object: int = 15) -> Race:
    rng = np.random.default_rng(SEED)
    boxes, scores = scenes.clustered_boxes(rng, count, side, per_object), scenes.distinct_scores(rng, count)
    rivals = {
        "OpenVINO": peers.openvino_nms,
        "ONNX Runtime": peers.onnxruntime_nms,
        "OpenCV": peers.opencv_nms,
        "Paddle": peers.paddle_nms,
    }
    prepared: dict[str, Callable[[], Contender]] = {
        name: partial(peer, boxes, scores, 0.5) for name, peer in rivals.items()
    }
    return Race(Contender(lambda: nms(boxes, scores, 0.5)), prepared, _indices_differ)


def _paddle_race(name: str, tensors: list[Any], **attributes: Any) -> Race:
    call = partial(getattr(paddle, name), *tensors, **attributes)
    peer = partial(peers.paddle_operator, name, tensors, attributes)
    return Race(Contender(call), {"Paddle": peer}, _arrays_differ, _write_once(call()))


def _yolo_box(threshold: float) -> Race:
    tensors = [scenes.noise_head(np.random.default_rng(SEED), 3, 80, 52, 52), np.array([[416, 416]], np.int32)]
    anchors = [10, 13, 16, 30, 33, 23]
    return _paddle_race("yolo_box", tensors, anchors=anchors, class_num=80, conf_thresh=threshold, downsample_ratio=8)


def _prior_box() -> Race:
    tensors = [np.zeros((1, 512, 38, 38), np.float32), np.zeros((1, 3, 300, 300), np.float32)]
    return _paddle_race("prior_box", tensors, min_sizes=[30.0], max_sizes=[60.0], aspect_ratios=[2.0, 3.0], flip=True)


def _yolov3_deploy() -> Race:
    heads = [YoloHead(32, [(115, 73), (119, 199), (242, 238)]), YoloHead(16, [(12, 18), (37, 49), (52, 132)])]
    pipeline = YoloPipeline(heads=heads, num_classes=80, input_size=(320, 320), max_detections=100, multi_label=True)
    if data := places.setting("TEST_DATA"):
        with np.load(Path(data, "samples", "yolo_fastest_xl", "inputs.npz")) as archive:
            inputs, note = list(archive.values()), ""
    else:
        rng, planes = np.random.default_rng(SEED), [(*size, head.stride) for head in heads for size in head.anchors]
        objects = [(box, label) for label, box in enumerate(scenes.clustered_boxes(rng, 5, 320, per_object=1).tolist())]
        inputs = scenes.heads_with_objects(rng, pipeline._usual_shapes(), planes, 80, objects)
        note = "on a generated scene, since DETOPS_TEST_DATA is not set"
    ours = Contender(lambda: pipeline(*inputs), lambda found: [found[0].boxes, found[0].scores, found[0].classes])
    return Race(ours, {"NumPy + cv2": partial(peers.numpy_yolo, pipeline, inputs)}, _arrays_differ, note=note)


ROWS = (
    Row("nms 100", 1.5, partial(_nms, 100)),
    Row("nms 1,000", 3, partial(_nms, 1000)),
    Row("nms 6,000", 8, partial(_nms, 6000)),
    Row("nms 30,000", 10, partial(_nms, 30_000)),
    Row("nms 300,000", 25, partial(_nms, 300_000, side=4200)),
    Row("nms 10,000 sparse", 15, partial(_nms, 10_000, side=20_000, per_object=1)),
    Row("yolo_box 0.005", 3.5, partial(_yolo_box, 0.005)),
    Row("yolo_box 0", 6, partial(_yolo_box, 0.0)),
    Row("prior_box", 5, _prior_box),
    Row("yolov3 deploy", 6, _yolov3_deploy),
)
