"""The benchmark's rows. A target is the ratio to the fastest peer that a row is to reach."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tvm_detops.bench.measure import Benchmark
from tvm_detops.bench.rows import boxes, cliffs, gpu, pipelines, priors, ssd, threads, two_stage
from tvm_detops.bench.rows.shared import dense_benchmark, generated, paddle_benchmark
from tvm_detops.workloads.boxes import box_decode, box_encode
from tvm_detops.workloads.pipelines import Heads, decoded, dfl, yolo, yolox
from tvm_detops.workloads.priors import caffe_prior_box, density_prior_box, mnn_prior_box, paddle_prior_box
from tvm_detops.workloads.two_stage import distribute_fpn_proposals, nnapi_transform


class Row(NamedTuple):
    name: str
    target: float | None
    prepare: Callable[[], Benchmark]
    group: str = "main"
    is_scan_bound: bool = False  # it has no more to do than its floor


_EVALUATE = {"score_threshold": 0.001, "iou_threshold": 0.7, "multi_label": True}
_pipeline = partial(generated, pipelines.benchmark)
_alone = partial(dense_benchmark, peers={})  # no installable library has the operator
_MAIN = (
    Row("nms 100", 1.5, partial(boxes.nms, 100)),
    Row("nms 1,000", 3, partial(boxes.nms, 1000)),
    Row("nms 6,000", 8, partial(boxes.nms, 6000)),
    Row("nms 30,000", 10, partial(boxes.nms, 30_000)),
    Row("nms 300,000", 25, partial(boxes.nms, 300_000, side=4200)),
    Row("nms 10,000 sparse", 15, partial(boxes.nms, 10_000, side=20_000, per_object=1)),
    Row("yolo_box 0.005", 3.5, partial(boxes.yolo_box, 0.005), is_scan_bound=True),
    Row("yolo_box 0", 6, partial(boxes.yolo_box, 0.0)),
    Row("prior_box", 5, lambda: paddle_benchmark(paddle_prior_box(*priors.SSD_LAYER))),
    Row("yolov3 deploy", 6, pipelines.yolov3_deploy),
    Row("multiclass_nms 0.25", 5, partial(boxes.multiclass_nms, 0.25), is_scan_bound=True),
    Row("multiclass_nms 0.01", 15, partial(boxes.multiclass_nms, 0.01)),
    Row("multiclass_nms 0.001", 50, partial(boxes.multiclass_nms, 0.001)),
    Row("matrix_nms", 10, boxes.matrix_nms),
    Row("generate_proposals", 50, two_stage.generate_proposals),
    Row("roi_align", 4, two_stage.torchvision_roi_align),
    Row("detection_output", 6, ssd.detection_output),
    Row("tflite ssd", 8, partial(ssd.tflite_ssd, "fast_100")),
    Row("yolov8 deploy", 2, partial(pipelines.yolov8, "yolov8n", decoded), is_scan_bound=True),
    Row("yolov8 evaluate", 4, partial(pipelines.yolov8, "yolov8n", decoded, **_EVALUATE)),
    Row("yolov8 int8", 4, partial(pipelines.yolov8, "yolov8n_int8", decoded, "int8"), is_scan_bound=True),
    Row("yolov8 dfl", 5, partial(pipelines.yolov8, "yolov8n_dfl", dfl, "float16")),
)
_OTHERS = (
    Row("nms 6,000 float64", None, boxes.map_nms),
    Row("yolov5 decoded", None, _pipeline(decoded, Heads(25_200, 80, "nhwc"), objectness=True)),
    Row("yolov5 int8 nhwc", None, _pipeline(yolo, Heads(25_200, 80, "nhwc", "int8"), box_coding="yolov5")),
    Row("yolox deploy", None, _pipeline(yolox, Heads(8400, 80, "nhwc"))),
    Row("ssd softmax", None, pipelines.ssd_softmax),
    Row("tflite regular", None, partial(ssd.tflite_ssd, "regular")),
    Row("caffe prior_box", None, partial(priors.in_caffes_order, caffe_prior_box, (1, 2, -1))),
    Row("mnn prior_box", None, partial(priors.in_caffes_order, mnn_prior_box, (1, 2, -1, 1))),
    Row("nnapi axis_aligned_bbox_transform", None, generated(_alone, nnapi_transform, 1000, 81, "float32")),
    Row("nnapi box_with_nms_limit hard", None, two_stage.nnapi_hard_nms),
    Row("nnapi box_with_nms_limit gaussian", None, two_stage.nnapi_soft_nms),
    Row("nnapi generate_proposals", None, two_stage.nnapi_proposals),
    Row("nnapi detection_postprocessing", None, ssd.nnapi_postprocess),
    Row("onnx non_max_suppression", None, boxes.onnx_nms),
    Row("onnx roi_align max", None, two_stage.onnx_roi_align_max),
    Row("paddle anchor_generator", None, priors.anchor_generator),
    Row("paddle density_prior_box", None, lambda: _alone(density_prior_box(32, (4, 2, 1)))),
    Row("paddle box_coder encode", None, generated(paddle_benchmark, box_encode, 8, 8732)),
    Row("paddle box_coder decode", None, generated(paddle_benchmark, box_decode, 1, 8732, axis=0)),
    Row("paddle multiclass_nms per class", None, boxes.multiclass_nms_per_class),
    Row("paddle nms", None, boxes.paddle_nms),
    Row("paddle roi_align", None, two_stage.paddle_roi_align),
    Row("paddle distribute_fpn_proposals", None, generated(paddle_benchmark, distribute_fpn_proposals, 1000)),
    Row("paddle collect_fpn_proposals", None, two_stage.collect_fpn_proposals),
    Row("torchvision nms", None, boxes.torchvision_nms),
    Row("torchvision batched_nms", None, boxes.batched_nms),
    Row("torchvision box_iou", None, boxes.box_iou),
)
ROWS = (
    *_MAIN,
    *(row._replace(group="others") for row in _OTHERS),
    *(Row(name, 1, prepare, "cliffs") for name, prepare in cliffs.CLIFFS.items()),
    *(
        Row(f"threads {name}", 1.7 if is_arithmetic else None, partial(threads.benchmark, make), "threads")
        for name, (make, is_arithmetic) in threads.CALLS.items()
    ),
)

GPU_ROWS = (
    *(Row(f"nms {count:,}", 3, partial(gpu.nms, count)) for count in (1000, 6000, 30_000)),
    Row("batched_nms", None, gpu.batched_nms),
    Row("roi_align", 1.5, gpu.roi_align),
    *(
        Row(f"yolov8 batch {images} {form}", 10, partial(gpu.yolov8, images, form))
        for images in (1, 32)
        for form in ("lists", "padded", "graph")
    ),
)
