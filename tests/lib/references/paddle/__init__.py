"""Paddle's operators."""

from references.paddle.coding import box_coder, yolo_box
from references.paddle.priors import anchor_generator, density_prior_box, prior_box
from references.paddle.regions import collect_fpn_proposals, distribute_fpn_proposals, generate_proposals, roi_align
from references.paddle.suppression import matrix_nms, multiclass_nms, nms

__all__ = [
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
