"""Ultralytics' head, suppression and mapping, with the settings of `yolo predict`."""

import numpy as np
import torch
import torchvision  # noqa: F401, Ultralytics uses its NMS once it is imported
from ultralytics import settings
from ultralytics.models.yolo.detect import DetectionPredictor
from ultralytics.nn.modules.head import Detect
from ultralytics.utils import nms, ops

from presets.scenes import PICTURE, Tensors
from presets.stored import rows

settings.update(sync=False)


def _decoded(heads: list[torch.Tensor]) -> torch.Tensor:
    layer = Detect(80, ch=(64, 64, 64)).eval()
    layer.stride = torch.tensor([8.0, 16.0, 32.0])
    boxes, scores = torch.cat([head.flatten(2) for head in heads], 2).split((64, 80), 1)
    return layer._inference({"boxes": boxes, "scores": scores, "feats": heads})


@torch.no_grad()
def detect(preset: str, tensors: Tensors) -> np.ndarray:
    heads = [torch.tensor(tensor) for tensor in tensors]
    if preset == "yolov8-raw-split":
        heads = [torch.cat(pair, 1) for pair in zip(heads[::2], heads[1::2], strict=True)]
    output = _decoded(heads) if len(heads) > 1 else heads[0]
    if preset == "yolov8-tflite":
        output[:, :4] *= 640  # as its LiteRT backend does
    defaults, classes = DetectionPredictor().args, 1 if preset == "yolov8-pose" else 80
    [found] = nms.non_max_suppression(
        output, defaults.conf, defaults.iou, agnostic=defaults.agnostic_nms, max_det=defaults.max_det, nc=classes
    )
    extras = found[:, 6:] if found.shape[1] > 6 else None
    if preset == "yolov8-pose":
        extras = ops.scale_coords((640, 640), extras.reshape(-1, 17, 3), PICTURE[::-1])
    boxes = ops.scale_boxes((640, 640), found[:, :4], PICTURE[::-1])
    return rows(found[:, 5], found[:, 4], boxes.numpy(), None if extras is None else extras.numpy())
