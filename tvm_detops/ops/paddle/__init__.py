"""PaddlePaddle's detection operators, with the signatures of `paddle.vision.ops` where it has them."""

from tvm_detops.ops.paddle._box_coder import BoxCoder, box_coder
from tvm_detops.ops.paddle._fpn import (
    Collected,
    CollectFpnProposals,
    Distributed,
    DistributeFpnProposals,
    collect_fpn_proposals,
    distribute_fpn_proposals,
)
from tvm_detops.ops.paddle._matrix_nms import MatrixNms, MatrixNmsResult, matrix_nms
from tvm_detops.ops.paddle._multiclass_nms import MulticlassNms, MulticlassNmsResult, multiclass_nms
from tvm_detops.ops.paddle._nms import Nms, nms
from tvm_detops.ops.paddle._other_priors import (
    AnchorGenerator,
    Anchors,
    DensityPriorBox,
    anchor_generator,
    density_prior_box,
)
from tvm_detops.ops.paddle._prior_box import PriorBox, Priors, prior_box
from tvm_detops.ops.paddle._proposals import GenerateProposals, Proposals, generate_proposals
from tvm_detops.ops.paddle._roi_align import RoiAlign, roi_align
from tvm_detops.ops.paddle._yolo_box import BoxesAndScores, YoloBox, yolo_box

__all__ = [
    "AnchorGenerator",
    "Anchors",
    "BoxCoder",
    "BoxesAndScores",
    "CollectFpnProposals",
    "Collected",
    "DensityPriorBox",
    "DistributeFpnProposals",
    "Distributed",
    "GenerateProposals",
    "MatrixNms",
    "MatrixNmsResult",
    "MulticlassNms",
    "MulticlassNmsResult",
    "Nms",
    "PriorBox",
    "Priors",
    "Proposals",
    "RoiAlign",
    "YoloBox",
    "anchor_generator",
    "box_coder",
    "collect_fpn_proposals",
    "density_prior_box",
    "distribute_fpn_proposals",
    "generate_proposals",
    "matrix_nms",
    "multiclass_nms",
    "nms",
    "prior_box",
    "roi_align",
    "yolo_box",
]
