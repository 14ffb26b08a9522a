"""Rows on YOLO heads."""

from functools import partial

import numpy as np

from tvm_detops import YoloHead, YoloPipeline
from tvm_detops.bench.calls import yolo as calls
from tvm_detops.bench.calls.call import Call
from tvm_detops.bench.compare import arrays_differ
from tvm_detops.bench.measure import Contender, Race
from tvm_detops.bench.peers import opencv
from tvm_detops.bench.rows.shared import GENERATED, paddle_race, sample_folder, seeded
from tvm_detops.spec import scenes


def yolo_box(threshold: float) -> Race:
    tensors = [scenes.noise_head(seeded(), 3, 80, 52, 52), np.array([[416, 416]], np.int32)]
    attributes = {"anchors": [10, 13, 16, 30, 33, 23], "class_num": 80, "conf_thresh": threshold, "downsample_ratio": 8}
    return paddle_race(Call("paddle.yolo_box", tensors, attributes))


def yolov3_deploy() -> Race:
    heads = [YoloHead(32, [(115, 73), (119, 199), (242, 238)]), YoloHead(16, [(12, 18), (37, 49), (52, 132)])]
    pipeline = YoloPipeline(heads=heads, num_classes=80, input_size=(320, 320), max_detections=100, multi_label=True)
    if folder := sample_folder("yolo_fastest_xl"):
        with np.load(folder / "inputs.npz") as archive:
            inputs, note = list(archive.values()), ""
    else:
        inputs, note = calls.scene(seeded(), pipeline, pipeline._usual_shapes(), 5).tensors, GENERATED
    ours = Contender(lambda: pipeline(*inputs), lambda found: [found[0].boxes, found[0].scores, found[0].classes])
    return Race(ours, {"NumPy + cv2": partial(opencv.yolo, pipeline, inputs)}, arrays_differ, note=note)
