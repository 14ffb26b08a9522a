"""PaddlePaddle's detection operators, with the signatures of `paddle.vision.ops`."""

from tvm_detops.ops.paddle._prior_box import PriorBox, Priors, prior_box
from tvm_detops.ops.paddle._yolo_box import BoxesAndScores, YoloBox, yolo_box

__all__ = ["BoxesAndScores", "PriorBox", "Priors", "YoloBox", "prior_box", "yolo_box"]
