"""Outputs that contradict their pipeline are refused, with advice that works. No correct set-up is."""

import numpy as np
import pytest
from cases.case import public
from cases.pipelines.networks import anchored, decoded, dfl, one_box, ssd, yolox
from cases.pipelines.samples import SAMPLES, Sample
from hypothesis import given
from hypothesis import strategies as st
from references.stages import sigmoid
from support.refusals import advised, fits, quantised, verdict

import tvm_detops as detops
from tvm_detops import Geometry, Quantized
from tvm_detops.pipelines._files import preset_pipelines, presets
from tvm_detops.runtime.gpu.libraries import gpu_holding
from tvm_detops.workloads import pipelines

FRACTIONS, V5 = {"box_units": "fractions"}, {"objectness": True, "per_cell": 3}
EXPORTS = [
    (decoded, {}),
    (decoded, FRACTIONS),
    (decoded, V5),
    (decoded, V5 | FRACTIONS | {"num_classes": 1}),
    (decoded, {"box_format": "xyxy", "num_classes": 2}),
    (decoded, {"box_format": "xywh"}),
    (decoded, {"num_classes": 1, "keypoints": 17}),
    (decoded, {"extra_channels": 32, "num_classes": 40}),
    (dfl, {}),
    (dfl, {"form": "joined", "bins": 1, "num_classes": 1}),
    (dfl, {"form": "split", "activated": True, "num_classes": 64}),
    (yolox, {}),
    (yolox, {"activated": False}),
    (anchored, {}),
    (anchored, {"activated": True, "num_classes": 1}),
    (ssd, {"num_classes": 2}),
    (ssd, {"num_classes": 4, "trained": "sigmoid", "axis_order": "yx"}),
    (ssd, {"activation": "none", "prior_format": "corners"}),
    (ssd, {"activation": "none", "trained": "sigmoid", "background": "none"}),
]


def rng(seed=0):
    return np.random.default_rng(seed)


def refusal(pipeline, *tensors, geometry=None):
    with pytest.raises(ValueError) as error:
        pipeline(*tensors, geometry=geometry)
    return str(error.value)


def preset(name, **overrides):
    return detops.load_pipeline(presets()[name], **overrides)


@pytest.mark.parametrize(("make", "keys"), EXPORTS)
@pytest.mark.parametrize("scene", ["usual", "empty", "crowded", "random"])
def test_no_correct_set_up_is_refused(make, keys, scene):
    pyramids = [{}] if make is ssd else [{"strides": one} for one in [(8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64)]]
    for seed, (size, threshold) in enumerate([((256, 256), 0.25), ((320, 192), 0), ((192, 384), 0.001)]):
        model = make(rng(seed), scene, size, **keys, **pyramids[seed % len(pyramids)])
        pipeline = model.pipeline(score_threshold=threshold, layout="nhwc" if make is ssd else "auto")
        [found] = pipeline(*model.tensors, geometry=Geometry.letterbox((1280, 720), size))
        assert len(found) or scene != "crowded"
        if make is not decoded or "box_units" in keys:  # eight bits cannot hold scores beside pixels
            pipeline._examine_sample([*map(quantised, model.tensors)])


@pytest.mark.parametrize("storage", ["float32", "int8"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_faint_classes_behind_an_objectness_are_not_taken_for_a_reshape(layout, storage):
    """With few channels, interleaved memory repeats so soon that it seems smooth in the other layout too."""
    for classes in range(1, 13):
        call = pipelines.decoded(rng(classes), pipelines.Heads(10_647, classes, layout, storage), objectness=True)
        assert verdict(call.operator, call.tensors) is None


@given(st.integers(1, 3000), st.sampled_from(["best", "any", "padded"]), st.booleans(), st.integers(0, 9))
def test_filtered_boxes_are_taken_in_any_number(count, kind, in_fractions, seed):
    count = {0: 2100, 1: 1050, 2: 300}.get(seed, count)  # some would fill a pyramid
    model = decoded(rng(seed), size=(416, 416), num_classes=2, **FRACTIONS if in_fractions else {})
    [rows] = model.tensors[0].swapaxes(1, 2)
    rows = rows[rng(seed).permutation(len(rows)) if kind == "any" else np.argsort(-rows[:, 4:].max(axis=1))][:count]
    rows[20:] *= kind != "padded"
    [found] = model.pipeline(layout="nhwc")(rows[None], geometry=Geometry.stretch((9, 9), (416, 416)))
    assert len(found) or kind == "any"


@pytest.mark.parametrize("size", [(640, 640), (640, 384), (384, 640), (1280, 1280), (160, 96)], ids=str)
def test_a_head_made_by_hand_is_taken_at_any_size(size):
    pipeline, head = preset("yolov8"), one_box([90, 60, 40, 20], size=size)
    for tensor in head, np.roll(head, 777, 2):
        [found] = preset("yolov8")(tensor, geometry=Geometry.stretch(size, size))
        assert found.boxes.tolist() == pipeline(tensor)[0].boxes.tolist() == [[70, 50, 110, 70]]


@pytest.mark.parametrize(
    ("make", "keys", "mistake"),
    [
        (decoded, FRACTIONS, {"box_units": "pixels"}),
        (decoded, {"box_units": "pixels"}, FRACTIONS),
        (decoded, {"box_format": "xyxy"}, {"box_format": "cxcywh"}),
        (decoded, {"box_format": "xywh"}, {"box_format": "cxcywh"}),
        (decoded, {"box_format": "cxcywh"}, {"box_format": "xyxy"}),
        (decoded, {"box_format": "cxcywh"}, {"box_format": "xywh"}),
        (decoded, FRACTIONS | {"box_format": "xyxy"}, {"box_units": "pixels", "box_format": "cxcywh"}),
        (decoded, FRACTIONS, {"input_size": [192, 320]}),
        (decoded, FRACTIONS, {"input_size": [640, 640]}),
        (decoded, V5, {"objectness": False}),
        (decoded, V5, {"objectness": False, "num_classes": 6}),
        (decoded, V5, {"objectness": False, "num_classes": 80}),
        (decoded, {"objectness": False}, {"objectness": True}),
        (decoded, {"objectness": False}, {"objectness": True, "num_classes": 4}),
        (decoded, {}, {"num_classes": 80}),
        (decoded, {"extra_channels": 32}, {"extra_channels": 0}),
        (decoded, {"extra_channels": 32}, {"extra_channels": 0, "num_classes": 37}),
        (decoded, {"extra_channels": 32} | FRACTIONS, {"extra_channels": 0, "num_classes": 80, "box_units": "pixels"}),
        (decoded, {"keypoints": 17, "num_classes": 1}, {"keypoints": 0, "num_classes": 80}),
        (decoded, {"keypoints": 4}, {"keypoints": 0, "num_classes": 17}),
        (decoded, {"keypoints": 4} | FRACTIONS, {"keypoints": 0, "num_classes": 80}),
        (decoded, {"extra_channels": 0}, {"extra_channels": 2}),
        (dfl, {"activated": True}, {"activated": False}),
        (dfl, {"activated": False}, {"activated": True}),
        (dfl, {"form": "split", "num_classes": 64}, {"parts": ["classes", "boxes"]}),
        (dfl, {"form": "split", "num_classes": 4, "bins": 1}, {"parts": ["classes", "boxes"]}),
        (dfl, {"form": "joined"}, {"input_size": [192, 320]}),
        (dfl, {"form": "joined"}, {"strides": [32, 16, 8]}),
        (dfl, {"bins": 1, "num_classes": 80}, {"bins": 16}),
        (dfl, {"extra_channels": 32}, {"extra_channels": 0, "num_classes": 80}),
        (dfl, {"keypoints": 17, "num_classes": 1}, {"keypoints": 0, "num_classes": 52}),
        (yolox, {"activated": False}, {"activated": True}),
        (yolox, {"activated": True}, {"activated": False}),
        (yolox, {}, {"input_size": [192, 320]}),
        (anchored, {"activated": True}, {"activated": False}),
        (anchored, {"activated": False}, {"activated": True}),
        (anchored, {"extra_channels": 32, "num_classes": 20}, {"extra_channels": 0, "num_classes": 52}),
        (ssd, {"activation": "none"}, {"activation": "softmax"}),
        (ssd, {"activation": "none", "num_classes": 2}, {"activation": "sigmoid"}),
        (ssd, {"activation": "none", "trained": "sigmoid"}, {"activation": "softmax"}),
        (ssd, {}, {"activation": "none"}),
        (ssd, {"trained": "sigmoid"}, {"activation": "none"}),
        (ssd, {"trained": "sigmoid"}, {"activation": "softmax"}),
        (ssd, {"background": "class_0"}, {"background": "none"}),
        (ssd, {"prior_format": "corners"}, {"prior_format": "centres"}),
        (ssd, {"prior_format": "centres"}, {"prior_format": "corners"}),
        (ssd, {"axis_order": "yx"}, {"axis_order": "xy"}),
        (ssd, {}, {"variances": [10, 10, 5, 5]}),
        (ssd, {}, {"size_coding": "linear"}),
        (dfl, {"num_classes": 80}, {"bins": 17}),
        (dfl, {"num_classes": 80}, {"bins": 8}),
    ],
)
def test_the_advice_gives_the_right_answer(make, keys, mistake):
    model = make(rng(), **keys)
    layout = {"layout": "nhwc"} if make is ssd else {}
    message = refusal(model.pipeline(**mistake | layout), *model.tensors)
    [mended] = model.pipeline(**mistake | layout | advised(message))(*model.tensors)
    [right] = model.pipeline(**layout)(*model.tensors)
    assert len(right) and (mended.boxes.tolist(), mended.classes.tolist()) == (
        right.boxes.tolist(),
        right.classes.tolist(),
    )


def _with_angle(model):
    return [np.concatenate([one, rng().uniform(-0.7, 2.3, one[:, :1].shape).astype("f")], 1) for one in model.tensors]


def _nan_in(channels):
    return lambda model: [
        np.where(np.isin(np.arange(one.shape[1]), channels)[:, None], np.nan, one) for one in model.tensors
    ]


def _with_a_lower_zero_point(tensor):
    right = quantised(tensor)
    return Quantized(right.data, right.scale, right.zero_point - 160)


def _keypoints_times(factor):
    return lambda model: [model.tensors[0] * np.float32([1] * 9 + [factor, factor, 1])[:, None]]


@pytest.mark.parametrize(
    ("make", "keys", "heads_of", "mistake", "words"),
    [
        (decoded, {}, _nan_in(range(4, 9)), {}, "NaN"),
        (decoded, {}, _nan_in([2]), {}, "NaN"),
        (dfl, {}, lambda model: [*model.tensors[:2], model.tensors[2] * np.nan], {}, "NaN fills head 2"),
        (decoded, FRACTIONS | {"keypoints": 1}, _keypoints_times(320), {}, 'keypoint_units = "pixels"'),
        (decoded, {"keypoints": 1}, _keypoints_times(1 / 320), {}, 'keypoint_units = "fractions"'),
        (decoded, {}, lambda model: [*map(quantised, model.tensors)], {}, "too coarse"),
        (decoded, FRACTIONS, lambda model: [Quantized(quantised(model.tensors[0]).data, 0.1)], {}, "scale"),
        (dfl, {}, lambda model: [quantised(one).data.astype(np.int32) for one in model.tensors], {}, "no scale"),
        (dfl, {}, lambda model: [quantised(one).data.astype("f") for one in model.tensors], {}, "no scale"),
        (dfl, {}, lambda model: [Quantized(quantised(one).data, 0.1) for one in model.tensors], {}, "zero point"),
        (dfl, {"num_classes": 80}, lambda model: [np.roll(one, 80, 1) for one in model.tensors], {}, "come before"),
        (yolox, {}, lambda model: model.tensors, {"family": "yolo_decoded", "objectness": True}, "preset yolox"),
        (decoded, {"objectness": True}, lambda model: model.tensors, {"family": "yolox"}, "yolov5-decoded"),
        (decoded, {"num_classes": 80}, lambda model: model.tensors, {"family": "yolo_dfl"}, "yolov8"),
        (
            decoded,
            FRACTIONS | {"num_classes": 80},
            lambda model: model.tensors,
            {"family": "yolo_dfl"},
            "yolov8",
        ),
        (ssd, {}, lambda model: [*model.tensors[:2], model.tensors[2] * 320], {}, "priors are in pixels"),
        (decoded, {}, lambda model: [model.tensors[0].reshape(1, -1, 9)], {}, "do not reshape"),
        (dfl, {}, lambda model: [one.reshape(1, *one.shape[2:], 69) for one in model.tensors], {}, "do not reshape"),
        (decoded, {}, lambda model: [model.tensors[0][:, [1, 0, 3, 2, *range(4, 9)]]], {}, "y before x"),
        (decoded, {}, lambda one: [np.hstack([one.tensors[0][:, :4], sigmoid(one.tensors[0][:, 4:])])], {}, "twice"),
        (dfl, {"num_classes": 80}, lambda model: [*map(_with_a_lower_zero_point, model.tensors)], {}, "zero point"),
        (dfl, {"num_classes": 80}, lambda model: model.tensors, {"family": "yolox"}, "start from it: yolov8-raw"),
        (ssd, {}, lambda model: [model.tensors[0], model.tensors[1][..., ::-1], model.tensors[2]], {}, "to the front"),
        (ssd, {}, lambda model: [model.tensors[2][None], model.tensors[1], model.tensors[0]], {}, "negative side"),
        (ssd, {"prior_format": "corners"}, lambda one: [one.tensors[2][None], *one.tensors[1:]], {}, "yolo_decoded"),
        (ssd, {}, lambda model: [model.tensors[0] + 40, *model.tensors[1:]], {}, "variances"),
        (
            ssd,
            {"num_classes": 4, "activation": "none"},
            lambda one: [*one.tensors[1::-1], one.tensors[2]],
            {},
            "deltas first",
        ),
    ],
)
def test_a_mistake_that_no_key_mends(make, keys, heads_of, mistake, words):
    model = make(rng(), **keys)
    shared = {name: model.keys[name] for name in ("num_classes", "input_size")}
    pipeline = model._replace(keys=shared if "family" in mistake else model.keys).pipeline(**mistake)
    message = refusal(pipeline, *heads_of(model))
    assert words in message and not advised(message).keys() & {"num_classes", "activated", "box_units"}, message


@pytest.mark.parametrize(("channel", "stray"), [(2, np.nan), (6, np.nan), (2, np.inf)])
def test_a_few_values_that_are_not_finite_hide_no_reshape(channel, stray):
    model = decoded(rng())
    head = model.tensors[0].copy()
    head[0, channel, ::97] = stray
    assert verdict(model.pipeline(), [head]) is None
    assert "do not reshape" in verdict(model.pipeline(), [head.reshape(1, -1, 9)])


BOX, WIDE = [500, 192, 100, 100], (640, 384)


@pytest.mark.parametrize(
    ("name", "head", "room", "words"),
    [
        ("yolov8", one_box(BOX, unit=(640, 640)), None, 'box_units = "fractions"'),
        ("yolov8-tflite", one_box(BOX), None, 'box_units = "pixels"'),
        ("yolov8", one_box(BOX, size=(1280, 1280)), (640, 640), "input_size = [1280, 1280]"),
        ("yolov8-tflite", one_box(BOX, size=(1280, 1280), unit=(1280, 1280)), None, "input_size = [1280, 1280]"),
        ("yolov8", one_box(BOX, size=WIDE), (640, 640), "input_size = [640, 384]"),
        ("yolov8", one_box(BOX, size=WIDE), (384, 640), "width first"),
        ("yolov8-tflite", one_box(BOX, unit=(640, 640)), (320, 320), "input_size"),
        ("yolov8", one_box(BOX, 4), None, "logits"),
        ("yolov8", one_box(BOX, 230).astype(np.int32), None, "no scale"),
        ("yolov8", Quantized((one_box(BOX) / 2.5 - 128).astype(np.int8), 2.5, -128), None, "scale of 2.5"),
        ("yolov8", one_box(BOX) * np.nan, None, "NaN"),
        ("yolov8", one_box(BOX).astype(np.float16) * np.nan, None, "NaN"),
        ("yolov8", np.concatenate([one_box([0] * 4, 0), one_box(BOX, 4)]), None, "logits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_box_is_enough(name, head, room, words):
    geometry = room and Geometry.letterbox((1280, 720), room)
    pipeline = preset(name)
    assert words in refusal(pipeline, head, geometry=geometry) == refusal(pipeline, head, geometry=geometry)
    assert len(preset(name, check=False)(head, geometry=geometry)) == head.shape[0]


@pytest.mark.parametrize("make", [decoded, dfl, yolox, anchored, ssd])
@pytest.mark.parametrize("room", [(640, 384), (192, 320)], ids=str)
def test_a_geometry_for_another_input(make, room):
    model = make(rng())
    pipeline, wrong = model.pipeline(), Geometry.stretch((99, 99), room)
    assert len(pipeline(*model.tensors, geometry=Geometry.stretch((99, 99), (320, 192)))[0])
    for geometry in wrong, [wrong]:
        assert "320 x 192" in refusal(pipeline, *model.tensors, geometry=geometry)


@pytest.mark.parametrize("classes", [[0] * 300, [0, 1] * 150, [*range(75)] * 4], ids=["one", "two", "many"])
@pytest.mark.parametrize(("columns", "used"), [(6, 300), (6, 2), (38, 300)])
def test_finished_rows(classes, columns, used):
    rows = rng().uniform(0, 300, (1, 300, columns)).astype("f")
    rows[0, :, 2:4] += rows[0, :, :2]
    rows[0, :, 4], rows[0, :, 5], rows[0, used:] = np.linspace(0.9, 0.001, 300), classes, 0
    for count in 80, 1, columns - 4:
        for keys in {}, {"objectness": True}:
            message = refusal(detops.DecodedPipeline(num_classes=count, **keys), rows)
            assert "end-to-end" in message and not advised(message)


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ({"num_classes": 1, "objectness": True}, [100, 100, 50, 50, 0.9, 1]),
        ({"num_classes": 2}, [50, 50, 100, 100, 0.9, 0]),
        ({"num_classes": 2}, [50, 50, 100, 100, 0.9, -1]),
    ],
)
@pytest.mark.parametrize("length", [300, 2100])
def test_a_padded_list_is_taken(keys, row, length):
    head = np.zeros((1, length, 6), "f")
    head[0, 0] = row
    assert len(detops.DecodedPipeline(**keys)(head, geometry=Geometry.stretch((9, 9), 640))[0]) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [dfl, anchored, ssd])
@pytest.mark.parametrize("spread", [1e-14, 1e-3, 1])
def test_logits_of_any_size_are_taken(make, spread):
    model = make(rng())
    heads = [np.float32(rng().normal(0, spread, one.shape)) if one.ndim > 2 else one for one in model.tensors]
    assert len(model.pipeline(score_threshold=0.01)(*heads)[0]) > 50


def test_boxes_that_float32_would_deform():
    pipeline = detops.DecodedPipeline(num_classes=1, box_format="xyxy")
    assert "float32" in refusal(pipeline, np.array([[[500_000, 5_400_000, 500_001, 5_400_000.2, 0.9]] * 2]))
    assert len(pipeline(np.array([[[5, 54, 6, 54.2, 0.9]] * 2]))[0]) == 1


def test_a_frame_with_no_box_does_not_count():
    pipeline, blank = preset("yolov8"), np.zeros((1, 84, 8400), "f")
    blank[:, 4:] = 1e-4
    assert not len(pipeline(blank)[0]) and "box_units" in refusal(pipeline, one_box(BOX, unit=(640, 640)))


@pytest.mark.parametrize(
    ("shape", "advice"),
    [((1, 300, 6), {}), ((1, 116, 8400), {"extra_channels": 32}), ((1, 56, 8400), {"num_classes": 1, "keypoints": 17})],
)
def test_advice_from_shapes_alone(shape, advice):
    assert advised(refusal(preset("yolov8"), np.zeros(shape, "f"))) == advice


@pytest.mark.parametrize("fill", [0, 1, 4.5])
def test_a_warm_up_passes_and_does_not_count(backend, fill):
    pipeline, head = detops.DecodedPipeline(num_classes=2, max_detections=1), one_box(BOX, 4, WIDE, 2)
    assert len(pipeline(np.full_like(head, fill))[0]) == (fill > 0)
    assert "logits" in refusal(pipeline, head)


def test_a_running_stream_is_never_stopped(backend):
    pipeline, good = detops.DecodedPipeline(num_classes=2), one_box(BOX, 0.9, WIDE, 2)
    assert len(pipeline(good)[0]) == 1
    for geometry in None, Geometry.letterbox((99, 50), WIDE), [Geometry.letterbox((50, 99), WIDE)]:
        assert [len(pipeline(head, geometry=geometry)[0]) for head in (good * np.nan, good * 5)] == [0, 1]
    assert "NaN" in refusal(pipeline, good[..., 1:] * np.nan)


def test_nor_is_one_whose_scale_changes():
    pipeline, codes = detops.DecodedPipeline(num_classes=1), np.uint8([[[200], [200], [90], [90], [9]]])
    assert [pipeline(Quantized(codes, scale))[0].scores[0] for scale in (1 / 16, 1)] == [9 / 16, 9]


def test_the_command_refuses_too(command):
    command("init", "yolov8", "model.toml")
    np.savez("heads.npz", one_box(BOX, unit=(640, 640)))
    output = command("detect", "model.toml", "heads.npz", status=1)
    assert 'box_units = "fractions"' in output
    assert "1 detection" in command("detect", "model.toml", "heads.npz", "--no-check")
    np.savez("heads.npz", one_box(BOX, size=WIDE)[0])
    assert "input_size = [640, 384]" in command(
        "detect", "model.toml", "heads.npz", "--picture-size", "99x99", status=1
    )


def test_a_gpu_is_waited_for_once_and_not_in_a_capture(gpu, monkeypatch):
    pipeline, good = detops.DecodedPipeline(num_classes=2, padded=True), one_box(BOX, 0.9, WIDE, 2)
    blank, bad, good = map(gpu.send, (good * 0, good * 5, good))
    pipeline(blank)
    gpu.capture(lambda: pipeline(bad))
    assert "logits" in refusal(pipeline, bad)
    pipeline(good)
    monkeypatch.setattr(type(gpu_holding(good)), "download", None)
    assert gpu.fetch(pipeline(bad).counts).tolist() == [1]


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (one_box(BOX, unit=(640, 640)), 'box_units = "fractions"'),
        (one_box(BOX, size=WIDE), "input_size = [640, 384]"),
        (np.zeros((1, 84, 2100), "f"), "input_size = [320, 320]"),
        (np.zeros((1, 84, 5040), "f"), "input_size"),
    ],
    ids=["units", "size", "blank", "blank and oblong"],
)
def test_the_sample_for_a_c_header_is_examined(command, head, words):
    command("init", "yolov8", "model.toml")
    np.savez("heads.npz", head)
    assert words in command("build", "-n", "--pipeline", "model.toml", "--heads", "heads.npz", status=1)


def test_one_bad_frame_in_a_batch_is_no_mistake():
    head = one_box(BOX)
    assert [*map(len, preset("yolov8")(np.concatenate([head * np.nan, head])))] == [0, 1]


@pytest.mark.parametrize("name", SAMPLES)
def test_no_preset_misreads_a_sample(test_data, name):
    """A preset that takes a sample's tensors must find the sample's best box, or have other anchors."""
    sample = Sample(test_data, name)
    tensors = [*map(public, sample.tensors)]
    [right] = detops.load_pipeline(sample.file)(*tensors)
    overrides = {"input_size": (1333, 750)} if name == "detr_resnet50" else {}  # which follows the picture
    for other in (one for one, pipeline in preset_pipelines().items() if fits(pipeline, tensors)):
        try:
            [found] = preset(other, **overrides)(*tensors)
        except (ValueError, TypeError):
            continue
        assert name == "yolo_fastest_xl" or np.allclose(found.boxes[0], right.boxes[0]), other


def _arrays(test_data, name):
    with np.load(test_data / "samples" / name / "inputs.npz") as archive:
        return list(archive.values())


@pytest.mark.parametrize("classes", [2, 80])
def test_real_finished_rows_and_angles(test_data, classes):
    pipeline = detops.DecodedPipeline(num_classes=classes, input_size=320)
    message = refusal(pipeline, *_arrays(test_data, "yolo26n"))
    assert "end-to-end" in message and not advised(message)
    message = refusal(pipeline, *_arrays(test_data, "yolov8n_obb"))
    assert "start from it: yolov8-obb-tflite or yolo11-obb-tflite (with num_classes = 1 and input_size" in message
    assert ", set " not in message


@pytest.mark.parametrize("classes", [5, 6, 80])
def test_an_angle_leads_to_the_rotated_preset_and_to_no_other_key(classes):
    model = decoded(rng())
    message = refusal(model.pipeline(num_classes=classes), *_with_angle(model))
    assert "start from it: yolov8-obb or yolo11-obb (with" in message and ", set " not in message


def test_real_mask_coefficients(test_data):
    message = refusal(preset("yolov8"), _arrays(test_data, "yolov8n_seg")[0])
    assert advised(message) == {"extra_channels": 32, "box_units": "fractions"}


def test_real_heads_after_their_sigmoid(test_data):
    heads = [
        np.concatenate([one[:, :64], sigmoid(np.float32(one[:, 64:]))], 1) for one in _arrays(test_data, "yolov8n_dfl")
    ]
    assert advised(refusal(preset("yolov8-raw"), *heads)) == {"activated": True}
