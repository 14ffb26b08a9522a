"""The real detectors' outputs in the test data."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from references.storage import Quantized
from support.backends import ROOT

import tvm_detops as detops

SAMPLES = {
    "ssd_face_rfb320": ["deploy", "low_threshold"],
    "ssd_mobilenet_v1_uint8": ["as_shipped", "fast_100", "regular"],
    "yolo_fastest_xl": ["deploy", "evaluate"],
    "yolov8n": ["deploy", "agnostic", "evaluate"],
    "yolov8n_dfl": ["deploy", "agnostic", "evaluate"],
    "yolov8n_int8": ["deploy", "low_threshold"],
}
each_case = pytest.mark.parametrize(("name", "case"), [(name, case) for name in SAMPLES for case in SAMPLES[name]])


class Sample:
    def __init__(self, test_data, name):
        self.folder, self.file = test_data / "samples" / name, ROOT / "examples" / "pipelines" / f"{name}.toml"
        self.meta = json.loads((self.folder / "meta.json").read_text())
        self.fitting = self.meta["preprocessing"]
        with np.load(self.folder / "inputs.npz") as archive:
            self.arrays, described = list(archive.values()), [self.meta["inputs"][key] for key in archive]
        self.tensors = [
            Quantized(array, about["scale"], about["zero_point"]) if "scale" in about else array
            for array, about in zip(self.arrays, described, strict=True)
        ]

    def options(self, case):
        """The case's settings, with the TFLite operator's put as a pipeline's."""
        given = self.meta["cases"][case]
        if "use_regular_nms" not in given:
            return given
        return {
            "score_threshold": given["nms_score_threshold"],
            "iou_threshold": given["nms_iou_threshold"],
            "max_detections": given["max_detections"],
            "multi_label": given["use_regular_nms"],
            "class_agnostic": not given["use_regular_nms"],
        }

    @property
    def picture(self):
        """Its size, the scale that each axis was given, and the padding."""
        size, resized = self.fitting["picture_wh"], self.fitting.get("resized_wh", self.fitting["input_wh"])
        return size, np.divide(resized, size), (self.fitting.get("pad_left", 0), self.fitting.get("pad_top", 0))

    def expected(self, case, key):
        if key == "box_picture":  # the stored ones were mapped with one scale for both axes
            size, scale, padding = (np.tile(pair, 2) for pair in self.picture)
            return ((np.array(self.expected(case, "box_input")) - padding) / scale).clip(0, size)
        return [
            one[key] for one in json.loads((self.folder / "expected.json").read_text())["cases"][case]["detections"]
        ]

    def assert_pipeline_finds(self, case, tensors):
        pipeline = detops.load_pipeline(self.file, **self.options(case))
        geometry = getattr(detops.Geometry, self.fitting["kind"])(self.fitting["picture_wh"], pipeline.input_size)
        [in_input], [in_picture] = pipeline(*tensors), pipeline(*tensors, geometry=geometry)
        self.assert_found(case, in_input, in_picture)

    def assert_found(self, case, in_input, in_picture):
        for found, key, pixels in (in_input, "box_input", 5e-4), (in_picture, "box_picture", 2e-3):
            assert found.indices.tolist() == self.expected(case, "index")
            assert found.classes.tolist() == self.expected(case, "class_id")
            assert_allclose(found.scores, self.expected(case, "score"), atol=3e-7)
            assert_allclose(found.boxes, self.expected(case, key), atol=pixels)
