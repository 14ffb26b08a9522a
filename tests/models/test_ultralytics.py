"""Each generation of Ultralytics' exports gives its preset, with what the file settles."""

import ast
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml
from presets.scenes import outputs
from support.model_files import assert_same, onnx_file, tflite_file, ultralytics_metadata

import tvm_detops as detops

ROWS, NMS = {"end2end": True}, {"args": {"nms": True}}
POSE = {"task": "pose", "classes": 1, "kpt_shape": [17, 3]}
SEGMENT, OBB = {"task": "segment"}, {"task": "obb", "classes": 15, "imgsz": [1024, 1024]}
OLD = {"version": "8.2.44", "end2end": None, "args": None, "channels": None}
YOLOV5 = OLD | {"version": None, "task": None, "imgsz": None, "description": None}


def export(path, shapes, metadata, picture=None):
    table = ultralytics_metadata(**metadata)
    height, width = table.get("imgsz", (640, 640))
    if path.suffix == ".onnx":
        return onnx_file(path, shapes, table, {"images": picture or (1, 3, height, width)})
    files = (
        {"metadata.json": table}
        if "args" in table
        else {"temp_meta.txt" if "task" in table else "meta.txt": str(table)}
    )
    return tflite_file(path, shapes, files, picture or (1, height, width, 3))


@pytest.mark.parametrize(
    ("preset", "suffix", "metadata"),
    [
        ("yolov8", "onnx", {}),
        ("yolov8", "onnx", YOLOV5),
        ("yolov8", "tflite", OLD | {"version": "8.0.138"}),
        ("yolov8-tflite", "tflite", OLD | {"version": "8.0.139"}),
        ("yolov8-pose", "onnx", POSE),
        ("yolov8-pose-tflite", "tflite", POSE),
        ("yolov8-seg", "onnx", SEGMENT | OLD),
        ("yolov8-seg-tflite", "tflite", SEGMENT),
        ("yolov8-obb", "onnx", OBB),
        ("yolov8-obb-tflite", "tflite", OBB),
        ("yolov10", "onnx", OLD),
        ("yolo-nms", "onnx", NMS),
        ("yolo26", "onnx", ROWS),
        ("yolo26-tflite", "tflite", OLD),
        ("yolo26-pose", "onnx", POSE | ROWS),
        ("yolo26-pose-tflite", "tflite", POSE | NMS),
        ("yolo26-seg", "onnx", SEGMENT | ROWS),
        ("yolo26-seg-tflite", "tflite", SEGMENT | ROWS),
        ("yolo26-obb", "onnx", OBB | ROWS),
        ("yolo26-obb-tflite", "tflite", OBB | ROWS),
        ("yolov5-decoded", "onnx", YOLOV5),
        ("yolov5-seg-decoded", "onnx", YOLOV5),
        ("rt-detr-ultralytics", "onnx", {"head": "RTDETRDecoder"}),
        ("rt-detr-ultralytics", "tflite", {"description": "Ultralytics rtdetr-l model"}),
        ("rt-detr-ultralytics-scores", "onnx", OLD),
    ],
)
def test_an_export_gives_its_presets_detections(preset, suffix, metadata, load, tmp_path):
    """The prototypes come first, as they may from TFLite."""
    heads = outputs(preset, "street")
    file = export(tmp_path / f"model.{suffix}", [one.shape for one in heads[::-1]], {"classes": 80} | metadata)
    pipeline, usual = load(file), detops.load_pipeline(preset)
    geometry = detops.Geometry.letterbox((1280, 720), usual.input_size)
    [found], [expected] = pipeline(*heads[::-1], geometry=geometry), usual(*heads, geometry=geometry)
    assert_same(found, expected)
    assert np.array_equal(found.keypoints, expected.keypoints)
    assert np.array_equal(found.rotated, expected.rotated)
    assert not usual.masks or found.masks.to_rle() == expected.masks.to_rle()
    assert (pipeline.resize, pipeline.std, pipeline.class_names[0]) == (usual.resize, usual.std, "class 0")
    assert pipeline.input_layout == {"onnx": "nchw", "tflite": "nhwc"}[suffix]


FREE, INT8 = (None, 3, None, None), ((1, 640, 640, 3), "int8", 1 / 256, -128)
DECODED, IN_ROWS, DETR = ({"_NAME": name} for name in ("yolo_decoded", "rows", "detr"))


@pytest.mark.parametrize(
    ("suffix", "shapes", "metadata", "picture", "keys"),
    [
        ("onnx", [(4, 5, 1260)], {"classes": 1}, (4, 3, 192, 320), {"input_size": (320, 192), "num_classes": 1}),
        ("onnx", [(1, 6, 8400)], {"classes": 2}, None, DECODED),
        ("onnx", [(1, 25200, 6)], YOLOV5 | {"classes": 1}, None, {"objectness": True}),
        ("onnx", [(1, 8400, 7)], {}, None, DECODED),
        ("onnx", [(1, 8400, 6)], {"classes": 2}, None, DECODED),
        ("onnx", [(1, 84, 84)], {"classes": 80}, (1, 3, 64, 64), {"layout": "nchw"}),
        ("onnx", [(1, 7, 6)], ROWS, None, IN_ROWS),
        ("onnx", [(None, 7, None)], {"imgsz": [320, 480]}, FREE, {"pad_to_multiple": 32, "input_size": (480, 320)}),
        ("onnx", [(None, None, None)], ROWS | {"stride": 64}, FREE, IN_ROWS | {"pad_to_multiple": 64}),
        ("onnx", [(None, None, None)], OLD | {"description": "Ultralytics YOLOv10n model"}, FREE, IN_ROWS),
        ("onnx", [(None, None, None)], OLD | {"description": "Ultralytics net model trained on yolo26"}, FREE, DECODED),
        ("onnx", [(None, 7, 8400)], {}, (None, 3, 640, 640), {"pad_to_multiple": None}),
        ("onnx", [(None, None, 8)], YOLOV5, FREE, {"objectness": True, "pad_to_multiple": None}),
        ("onnx", [(None, 300, 6)], {"head": "RTDETRDecoder"}, FREE, {"resize": "stretch", "pad_to_multiple": None}),
        ("onnx", [(1, 300, 6)], {"classes": 2, "description": "rtdetr", "version": "8.4.46"}, None, DETR),
        ("onnx", [(1, 300, 6)], {"classes": 2, "description": "rtdetr", "version": "8.4.47"}, None, IN_ROWS),
        ("onnx", [((1, 7, 8400), "float16")], {}, ((1, 3, 640, 640), "float16"), {"input_dtype": "float16"}),
        ("onnx", [(1, 7, 8400)], {"channels": 1}, (1, 1, 640, 640), {"input_channels": "grey"}),
        ("onnx", [(1, 17, 8400)], POSE | {"classes": 3, "kpt_shape": [5, 2]}, None, {"_point_shape": (5, 2)}),
        ("onnx", [(1, 23, 8400), (1, 16, 320, 320)], SEGMENT, None, {"extra_channels": 16, "mask_stride": 2}),
        ("onnx", [(1, 7, 8400)], {"args": "{'data': PosixPath('a'), 'nms': False}"}, None, DECODED),
        ("tflite", [(1, 39, 336), (1, 32, 32, 32)], SEGMENT, (1, 128, 128, 3), {"mask_layout": "nhwc"}),
        ("tflite", [(1, 7, 8400)], {}, (1, 3, 640, 640), {"box_units": "fractions", "input_layout": "nchw"}),
        ("tflite", [(1, 300, 6)], ROWS, (1, 3, 640, 640), {"box_units": "pixels"}),
        ("tflite", [(1, 25200, 8)], YOLOV5, None, {"box_units": "fractions"}),
        ("tflite", [(1, 56, 8400)], POSE | {"version": "8.3.25"}, None, {"keypoint_units": "pixels"}),
        ("tflite", [(1, 56, 8400)], POSE | {"version": "8.3.26"}, None, {"keypoint_units": "fractions"}),
        (
            *("tflite", [((1, 7, 8400), "int8", 1 / 128, -100)], {}, INT8),
            {"input_quantization": (1 / 256, -128), "input_truncates": True, "quantization": ((1 / 128, -100),)},
        ),
        (
            *("tflite", [((1, 25200, 8), "uint8", 1 / 128, 3)], YOLOV5, ((1, 640, 640, 3), "uint8", 1 / 256, 0)),
            {"input_quantization": (1 / 256, 0), "input_dtype": "uint8"},
        ),
    ],
)
def test_what_the_file_settles(suffix, shapes, metadata, picture, keys, load, tmp_path):
    pipeline = load(export(tmp_path / f"model.{suffix}", shapes, metadata, picture))
    assert {key: getattr(pipeline, key) for key in keys} == keys


def test_rt_detr_is_known_by_its_graph_whatever_its_name(tmp_path):
    file = onnx_file(tmp_path / "best.onnx", [(1, 300, 6)], ultralytics_metadata(version="8.4.60"), node="GridSample")
    assert detops.load_pipeline(file).box_format == "cxcywh"


def test_eight_bit_outputs_need_no_wrapper(load, tmp_path):
    [head] = outputs("yolov8-tflite", "street")
    codes = np.round(head * 128 - 100).clip(-128, 127).astype(np.int8)
    pipeline = load(export(tmp_path / "model.tflite", [(head.shape, "int8", 1 / 128, -100)], {"classes": 80}, INT8))
    assert_same(pipeline(codes)[0], detops.load_pipeline("yolov8-tflite")(detops.Quantized(codes, 1 / 128, -100))[0])


def test_a_folder_with_metadata_yaml(load, tmp_path):
    (folder := tmp_path / "best_openvino_model").mkdir()
    table = ultralytics_metadata(**POSE, **ROWS, imgsz=[320, 480], names={0: "no"}, args={"nms": None})
    (folder / "metadata.yaml").write_text(yaml.safe_dump(table))
    pipeline = load(folder)
    assert (pipeline._NAME, pipeline.keypoints, pipeline.input_size) == ("rows", 17, (480, 320))
    assert pipeline.class_names == ("no",)
    assert load(folder / "metadata.yaml") == pipeline
    assert load(tflite_file(folder / "bare.tflite", [(1, 300, 57)], picture=(1, 320, 480, 3))).box_units == "fractions"
    tflite_file(folder / "other.tflite", [(1, 896, 16), (1, 896, 1)], picture=(1, 128, 128, 3))
    with pytest.raises(ValueError, match="fit them: mediapipe-face"):
        detops.load_pipeline(folder / "other.tflite")
    with pytest.raises(ValueError, match=r"2 networks; name one of them: .*bare\.tflite, .*other\.tflite"):
        detops.load_pipeline(folder)


def test_an_export_that_was_cut_keeps_its_names_and_needs_a_preset(load, tmp_path):
    file = export(tmp_path / "cut.onnx", [(1, 67, side, side) for side in (10, 40, 20)], {"imgsz": [320, 320]})
    with pytest.raises(ValueError, match=r"not those that Ultralytics exports.*fit them: .*yolov8-raw or yolo11-raw"):
        detops.load_pipeline(file)
    pipeline = load(file, "yolo11-raw")
    assert (pipeline.class_names[2], pipeline.input_size, pipeline.output_order) == ("class 2", (320, 320), (3, 1, 2))


@pytest.mark.parametrize(
    ("shapes", "metadata", "message"),
    [
        ([(1, 3)], {"task": "classify"}, "it is a classifier"),
        ([(1, 3)], YOLOV5, "it is a classifier"),
        ([(1, 3, 640, 640)], {"task": "semantic"}, "the task 'semantic'"),
        ([(1, 84, 8400)], {}, "not what Ultralytics exports for 3 classes"),
        ([(1, 8400, 7)], ROWS, "not what Ultralytics exports"),
        ([(1, 56, 8400)], {"task": "pose"}, "needs kpt_shape"),
        ([(1, 7, 8400)], {"names": {1: "a", 2: "b", 3: "c"}}, "numbered from 0 to 2"),
        ([(1, 7, 8400)], {"names": {}}, "0 classes"),
        ([(1, 7, 8400)], {"stride": "large"}, r"Expected `int`.*stride"),
    ],
)
def test_refusals(shapes, metadata, message, tmp_path):
    with pytest.raises(ValueError, match=rf"model\.onnx: .*{message}"):
        detops.load_pipeline(export(tmp_path / "model.onnx", shapes, metadata))


@pytest.mark.filterwarnings("error")
def test_threads_that_load_at_once_leave_the_filters_of_warnings_alone(tmp_path, monkeypatch):
    def slowly(text, literal_eval=ast.literal_eval):
        parsing.append(text)
        time.sleep(0.005)
        at_once.append(len(parsing))
        parsing.pop()
        return literal_eval(text)

    model = export(tmp_path / "best.onnx", [(1, 300, 6)], ROWS | {"names": r"{0: 'cat\dog'}"})
    assert detops.load_pipeline(model).class_names == ("cat\\dog",)
    filters, parsing, at_once = list(warnings.filters), [], []
    monkeypatch.setattr(ast, "literal_eval", slowly)
    with ThreadPoolExecutor(4) as threads:
        assert [one.num_classes for one in threads.map(detops.load_pipeline, [model] * 4)] == [1] * 4
    assert (warnings.filters, max(at_once)) == (filters, 1)


def test_odd_outputs_do_not_dispute_what_the_file_states(load, tmp_path):
    model, rows = export(tmp_path / "best.onnx", [(2, 300, 6)], ROWS), np.zeros((2, 300, 6), np.float32)
    rows[..., :5] = 900, 900, 800, 800, 0.9  # flipped and outside the input, as from random weights
    geometry = detops.Geometry.letterbox((1280, 720), (640, 640))
    assert [*map(len, load(model)(rows, geometry=geometry))] == [300, 300]
    with pytest.raises(ValueError, match="boxes end before they begin"):
        detops.load_pipeline(model, box_units="pixels")(rows)
    with pytest.raises(ValueError, match="the geometry is for an input of 320 x 320"):
        load(model)(rows, geometry=detops.Geometry.letterbox((1280, 720), (320, 320)))
    with pytest.raises(ValueError, match="scores run from 9 to 9"):
        load(model)(rows * 10)
    with pytest.raises(ValueError, match="classes run from 90 to 90"):
        load(model)(np.float32([[[0, 0, 50, 50, 0.9, 90]] * 300]))
    rows[1] = np.nan
    assert len(load(model)(rows)[0]) == 300
    rows[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        load(model)(rows)
