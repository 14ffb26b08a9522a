"""Each preset's upstream, run on its scenes: `make check-presets`. Nothing here imports tvm_detops.

Each module has `detect(preset, tensors)`, which returns `stored.rows`.
"""

MODULES = {
    "mediapipe-face": "blazeface",
    "ppyolo": "paddle_detection",
    "ssd-mobilenet": "tflite_ssd",
    "ssd300": "caffe_ssd",
    "yolov3": "darknet",
    "yolov4": "darknet",
    "yolov5": "yolov5_and_7",
    "yolov7": "yolov5_and_7",
    "yolov8": "yolov8",
    "yolox": "megvii_yolox",
}


def module_of(preset: str) -> str:
    return MODULES.get(preset) or MODULES[preset.partition("-")[0]]
