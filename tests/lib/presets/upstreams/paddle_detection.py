"""PaddleDetection's head and YOLOBox, and Paddle's Matrix NMS, as ppyolo_r50vd_dcn.yml sets them."""

import numpy as np
import paddle

from presets.scenes import PICTURE, Tensors
from presets.stored import rows
from presets.upstreams.sources import PACKAGES, definitions

MODELING = PACKAGES / "ppdet" / "modeling"
DRAW_THRESHOLD = 0.5  # of tools/infer.py
NEEDED = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional}
NEEDED |= {"ParamAttr": paddle.ParamAttr, "L2Decay": paddle.regularizer.L2Decay}


def detect(preset: str, tensors: Tensors) -> np.ndarray:
    kind = definitions(MODELING / "heads/yolo_head.py", "YOLOv3Head", "_de_sigmoid", **NEEDED).YOLOv3Head
    head = kind(iou_aware=True, iou_aware_factor=0.4)
    head.eval()
    head.yolo_outputs = [paddle.nn.Identity()] * 3
    decode = definitions(MODELING / "layers.py", "YOLOBox", **NEEDED).YOLOBox(conf_thresh=0.01, scale_x_y=1.05)
    picture = paddle.to_tensor([PICTURE[::-1]], "float32")
    boxes, scores = decode(head([paddle.to_tensor(tensor) for tensor in tensors]), head.mask_anchors, picture, 1.0)
    limits = {"score_threshold": 0.01, "post_threshold": 0.01, "nms_top_k": -1, "keep_top_k": 100}
    found = paddle.vision.ops.matrix_nms(boxes, scores, **limits, background_label=-1, normalized=False)[0].numpy()
    found = found[found[:, 1] >= DRAW_THRESHOLD]
    return rows(found[:, 0], found[:, 1], found[:, 2:])
