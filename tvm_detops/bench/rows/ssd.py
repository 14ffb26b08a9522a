"""Rows on SSD heads."""

from functools import partial
from typing import Any

from tvm_detops.bench.compare import arrays_differ, detections_differ
from tvm_detops.bench.measure import Benchmark, Implementation
from tvm_detops.bench.peers import litert, openvino
from tvm_detops.bench.rows.shared import GENERATED, Peers, answered_as, read_once, read_sample, seeded
from tvm_detops.workloads import ssd as calls
from tvm_detops.workloads.request import Request


def detection_output() -> Benchmark:
    def without_image(rows: Any) -> Any:
        return rows[:, 1:]

    call = calls.detection_output(seeded(), calls.SSD300, 21)
    peers = answered_as(without_image, {"OpenVINO": partial(openvino.detection_output, call)})
    return Benchmark(Implementation(call.bind(), without_image), peers, detections_differ, read_once(call.tensors[1]))


def _used_rows(outputs: Any) -> list[Any]:
    """Boxes, classes and scores. LiteRT leaves the rows after the count unwritten."""
    *columns, count = outputs
    return [column[0, : int(count[0])] for column in columns]


def _litert(call: Request) -> Peers:
    return answered_as(_used_rows, {"LiteRT": partial(litert.detection_postprocess, call)})


def tflite_ssd(case: str) -> Benchmark:
    if sample := read_sample("ssd_mobilenet_v1_uint8"):
        tensors, cases = sample
        options = {name: value for name, value in cases[case].items() if not name.startswith("_")}
        inputs = [tensors[name] for name in ("box_encodings", "class_scores", "anchors")]
        call = Request("tflite.detection_postprocess", inputs, options)
    else:
        call = calls.tflite_postprocess(seeded(), calls.MOBILENET, 91, 0.25, case == "regular", "uint8")
    ours, note = Implementation(call.bind(), _used_rows), "" if sample else GENERATED
    return Benchmark(ours, _litert(call), arrays_differ, read_once(call.tensors[1].data), note)


def nnapi_postprocess() -> Benchmark:
    def as_tflite(outputs: Any) -> list[Any]:
        scores, boxes, classes, count = outputs
        return _used_rows([boxes, classes, scores, count])

    call = calls.tflite_postprocess(seeded(), calls.MOBILENET, 91, 0.25, False, "float32")
    ours = Implementation(calls.as_nnapi(call).bind(), as_tflite)
    return Benchmark(ours, _litert(call), arrays_differ, read_once(call.tensors[1]))
