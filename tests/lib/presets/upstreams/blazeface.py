"""MediaPipe's whole graph for short-range faces, around a model that gives the scene's tensors."""

import tempfile
from contextlib import chdir
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from mediapipe.python.solutions.face_detection import FaceDetection

from presets.scenes import PICTURE, Tensors
from presets.stored import rows
from presets.upstreams.sources import PACKAGES

MODEL = Path("mediapipe/modules/face_detection/face_detection_short_range.tflite")


def _model_that_gives(tensors: Tensors) -> bytes:
    """The real model, whose two outputs are made constants."""
    model = schema.ModelT.InitFromPackedBuf((PACKAGES / MODEL).read_bytes())
    [graph] = model.subgraphs
    graph.operators = []
    for index, tensor in zip(graph.outputs, tensors, strict=True):
        graph.tensors[index].buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = tensor.ravel().view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def detect(preset: str, tensors: Tensors) -> np.ndarray:
    # The graph looks for its model in the working directory first.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        MODEL.parent.mkdir(parents=True)
        MODEL.write_bytes(_model_that_gives(tensors))
        with FaceDetection() as graph:
            faces = graph.process(np.zeros((*PICTURE[::-1], 3), np.uint8)).detections
    boxes = [face.location_data.relative_bounding_box for face in faces]
    corners = np.array([(box.xmin, box.ymin, box.xmin + box.width, box.ymin + box.height) for box in boxes])
    points = np.array([[(point.x, point.y) for point in face.location_data.relative_keypoints] for face in faces])
    return rows(
        [0] * len(faces), [face.score[0] for face in faces], corners * (PICTURE * 2), points.clip(0, 1) * PICTURE
    )
