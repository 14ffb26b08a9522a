"""Paddle's operators for two-stage detectors."""

import numpy as np

from references import roi_align as pooling
from references.paddle.coding import decode
from references.paddle.suppression import areas, suppress
from references.stages import F, best_first, first, join


def _image_of_each(counts):
    return np.repeat(np.arange(len(counts)), counts)


@np.errstate(all="ignore")
def generate_proposals(
    scores,
    bbox_deltas,
    img_size,
    anchors,
    variances,
    pre_nms_top_n=6000,
    post_nms_top_n=1000,
    nms_thresh=0.5,
    min_size=0.1,
    eta=1.0,
    pixel_offset=False,
    return_rois_num=False,
):
    images, plus = [], F(pixel_offset)
    for planes, deltas, picture in zip(scores, bbox_deltas, img_size[:, ::-1], strict=True):
        flat, deltas = planes.transpose(1, 2, 0).ravel(), deltas.transpose(1, 2, 0).reshape(-1, 4)
        boxes = decode(anchors.reshape(-1, 4), variances.reshape(-1, 4) * deltas, plus, np.log(1000 / 16))
        boxes = np.minimum(np.maximum(boxes, 0), np.tile(picture - plus, 2))
        sizes = boxes[:, 2:] - boxes[:, :2] + plus
        fits = (sizes >= F(max(min_size, 1))).all(1)
        if pixel_offset:
            fits &= (boxes[:, :2] + sizes / F(2) <= picture).all(1)
        kept = first(best_first(flat), pre_nms_top_n or -1)
        kept = kept[fits[kept]]
        if nms_thresh > 0:
            kept = first(suppress(boxes, kept, nms_thresh, plus, eta), post_nms_top_n or -1)
        found = (
            (boxes[kept], flat[kept, None])
            if len(kept)
            else (np.zeros((1, 4), flat.dtype), np.zeros((1, 1), flat.dtype))
        )
        images.append((*found, np.int32([len(found[0])])))
    rois, probs, num = join(images)
    return rois, probs, num if return_rois_num else None


@np.errstate(all="ignore")
def distribute_fpn_proposals(
    fpn_rois, min_level, max_level, refer_level, refer_scale, pixel_offset=False, rois_num=None
):
    ratios = np.sqrt(areas(fpn_rois, pixel_offset)) / F(refer_scale) + F(1e-6)
    levels = np.floor(np.log2(ratios, dtype=np.float64).astype(ratios.dtype) + F(refer_level)).clip(
        min_level, max_level
    )
    members = [np.flatnonzero(levels == level) for level in range(min_level, max_level + 1)]
    restore, counts = np.argsort(np.concatenate(members)).astype(np.int32)[:, None], None
    if rois_num is not None:
        counts = [np.int32(np.bincount(_image_of_each(rois_num)[rows], minlength=len(rois_num))) for rows in members]
    return [fpn_rois[rows] for rows in members], restore, counts


def collect_fpn_proposals(multi_rois, multi_scores, rois_num_per_level, post_nms_top_n):
    images = np.concatenate([_image_of_each(counts) for counts in rois_num_per_level])
    best = len(images) - 1 - best_first(np.concatenate(multi_scores).ravel()[::-1])[:post_nms_top_n]
    best = best[np.argsort(images[best], kind="stable")]
    return np.concatenate(multi_rois)[best], np.int32(np.bincount(images[best], minlength=len(rois_num_per_level[0])))


def roi_align(x, boxes, boxes_num, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=True):
    return pooling.roi_align(x, boxes, _image_of_each(boxes_num), output_size, spatial_scale, sampling_ratio, aligned)
