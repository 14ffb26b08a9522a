"""`CHECKS[kernel](rng, bands)` makes one random public call that runs the kernel, and compares it with the reference.

`bands` has the sizes that a variant accepts. Kernels with only one variant ignore it.
"""

from functools import partial

from cases import caffe, core, mnn, nnapi, onnx, pipelines, roi_align, tflite, torchvision, wide
from cases.paddle import dense, regions, suppression

STORAGES = ("float32", "float16", "q8")
MODES = {"fast": False, "regular": True}


def _per_storage(name, make, storages=STORAGES):
    return {f"{name}_{storage}": partial(make, storage=storage) for storage in storages}


def _per_mode(name, make, storages):
    return {
        f"{name}_{mode}_{storage}": partial(make, storage=storage, regular=regular)
        for mode, regular in MODES.items()
        for storage in storages
    }


# By kernel, a function from a random generator to a Case.
CASES = {
    **_per_storage("nnapi_transform", nnapi.transform),
    **_per_storage("nnapi_hard_nms", nnapi.hard_nms),
    **_per_storage("nnapi_soft_nms", nnapi.soft_nms),
    **_per_storage("nnapi_proposals", nnapi.proposals),
    **_per_mode("nnapi_postprocess", nnapi.postprocess, ("float32", "float16")),
    **_per_mode("tflite_postprocess", tflite.postprocess, ("float32", "q8")),
    "multiclass_nms": suppression.multiclass_nms,
    "multiclass_nms_per_class": partial(suppression.multiclass_nms, per_class=True),
    "matrix_nms": suppression.matrix_nms,
    "generate_proposals": regions.generate_proposals,
    "collect_fpn": regions.collect_fpn_proposals,
    "distribute_fpn": regions.distribute_fpn_proposals,
    "box_encode": dense.box_encode,
    "box_decode": dense.box_decode,
    "prior_box": dense.prior_box,
    "density_prior_box": dense.density_prior_box,
    "anchor_generator": dense.anchor_generator,
    "detection_output": caffe.detection_output,
    "onnx_nms": onnx.nms,
    "box_iou": torchvision.box_iou,
    "roi_align_avg_float32": roi_align.of_any_framework,
    "roi_align_avg_float16": partial(roi_align.onnx, mode="avg", dtype="float16"),
    "roi_align_max_float32": partial(roi_align.onnx, mode="max", dtype="float32"),
    "roi_align_max_float16": partial(roi_align.onnx, mode="max", dtype="float16"),
    "multiclass_nms_float64": wide.multiclass_nms,
    "multiclass_nms_per_class_float64": partial(wide.multiclass_nms, per_class=True),
    "matrix_nms_float64": wide.matrix_nms,
    "generate_proposals_float64": wide.generate_proposals,
    "collect_fpn_float64": wide.collect_fpn_proposals,
    "distribute_fpn_float64": wide.distribute_fpn_proposals,
    "box_encode_float64": partial(wide.box_coder, encodes=True),
    "box_decode_float64": partial(wide.box_coder, encodes=False),
    "onnx_nms_float64": wide.onnx_nms,
    "box_iou_float64": wide.box_iou,
}

# These have no kernel of their own, so the tests of variants do not reach them.
BORROWERS = {
    "mnn_prior_box": mnn.prior_box,
    "caffe_prior_box": caffe.prior_box,
    "paddle_nms": suppression.nms,
    "torchvision_nms": torchvision.nms,
    "torchvision_batched_nms": torchvision.batched_nms,
    "paddle_nms_float64": wide.paddle_nms,
    "torchvision_nms_float64": wide.torchvision_nms,
    "torchvision_batched_nms_float64": wide.torchvision_batched_nms,
}

CHECKS = {
    "nms": core.check_nms,
    "nms_classes": partial(core.check_nms, labelled=True),
    "nms_float64": wide.check_nms,
    "yolo_box": lambda rng, bands: dense.yolo_box(rng, bands).check(),
    "yolo_box_iou_aware": lambda rng, bands: dense.yolo_box(rng, bands, iou_aware=True).check(),
    **{
        f"{family}_pipeline{suffix}_{storage}": partial(pipelines.check, family=family, storage=storage, soft=soft)
        for family in pipelines.FAMILIES
        for suffix, soft in {"": False, "_soft": True}.items()
        for storage in STORAGES
    },
    **{kernel: lambda rng, bands, make=make: make(rng).check() for kernel, make in CASES.items()},
    **{
        f"unordered_boxes_{storage}": lambda rng, bands, storage=storage: nnapi.check_unordered_boxes(rng, storage)
        for storage in STORAGES
    },
}
