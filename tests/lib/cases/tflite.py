"""Random calls of TFLite's operator."""

from functools import partial

from support.inputs import F, choose

from cases import draw, ssd
from cases.case import Case
from cases.compare import boxes_close, same


def _scores(rng, store, shape, ranks_classes, tame):
    """TFLite ranks an anchor's equal classes in no fixed order, and may round a dequantised score twice."""
    if not tame:
        return store.scores(ssd.scores(rng, shape, may_be_nan=not ranks_classes))
    if ranks_classes:
        return store.values(F(rng.random((*shape[:2], 128)).argsort()[..., : shape[2]] / 256), 1 / 256)
    return store.values(ssd.scores(rng, shape, may_be_nan=False), 1 / 256, 1 / 8)


def postprocess(rng, storage, regular, tame=False):
    store, grows, count = draw.Storage(rng, storage), draw.flag(rng), draw.count(rng)
    (classes, _), per_anchor = draw.classes_and_images(rng, count), choose(rng, 1, 1, 1, 2, 3, 7)
    scores = _scores(rng, store, (1, count, classes + draw.flag(rng)), not regular and per_anchor > 1, tame)
    deltas, scales = ssd.deltas_and_scales(rng, (1, count), grows, store.is_float and not tame)
    anchors = ssd.anchors(rng, count, draw.ORDERED)
    if anchors.max() > 60:
        anchors = store.values(anchors / F(anchors.max()), 1 / 255, 0.0065, zero_points=(0, 3))
    else:
        anchors = store.values(anchors, 0.25, 0.5, zero_points=(0, 3))
    attributes = {
        **dict(zip(("y_scale", "x_scale", "h_scale", "w_scale"), scales, strict=True)),
        "use_regular_nms": regular,
        "num_classes": classes,
        "max_detections": draw.limit(rng, count, 100),
        "max_classes_per_detection": per_anchor,
        "detections_per_class": draw.limit(rng, count, 100),
        "nms_score_threshold": draw.score_threshold(rng, scores, -1.0, 0.0, 1e-8, 0.3, 0.5),
        # TFLite decodes in float64, so against it a box that moves at all must not land on the threshold.
        "nms_iou_threshold": draw.iou_threshold(rng, grows or (tame and scales[0] != 1)),
    }
    tensors = store.deltas(deltas), scores, anchors
    return Case("tflite.detection_postprocess", tensors, attributes, (boxes_close, same, same, same))


CASES = {
    f"tflite_postprocess_{mode}_{storage}": partial(postprocess, storage=storage, regular=mode == "regular")
    for mode in ("fast", "regular")
    for storage in ("float32", "q8")
}
