"""Heads as runtimes give them: with spare axes, with no batch axis, and as transposed views."""

import tracemalloc

import numpy as np
import pytest
from cases.pipelines.networks import anchored, decoded, dfl, ssd, yolox
from numpy.testing import assert_array_equal

import tvm_detops as detops

EXPORTS = [
    (decoded, {"keypoints": 2}),
    (decoded, {"objectness": True, "num_classes": 1}),
    (dfl, {}),
    (dfl, {"form": "split"}),
    (dfl, {"form": "joined"}),
    (yolox, {}),
    (anchored, {"extra_channels": 3}),
    (ssd, {"trained": "sigmoid"}),
    (ssd, {"trained": "sigmoid", "num_classes": 1, "background": "none"}),
]
each_export = pytest.mark.parametrize(("make", "keys"), EXPORTS)


def turned(tensor):
    """The same values, with the channels at the other end of the memory."""
    return np.moveaxis(np.moveaxis(tensor, 1, -1).copy(), -1, 1)


def assert_same(found, expected):
    assert len(found) == len(expected) and all(map(len, expected))
    for one, other in zip(found, expected, strict=True):
        for field in "boxes", "scores", "classes", "indices", "keypoints", "extras":
            assert_array_equal(getattr(one, field), getattr(other, field))


def batch_of_two(make, keys):
    model, other = (make(np.random.default_rng(seed), **keys) for seed in (0, 1))
    count = 2 if make is ssd else len(model.tensors)
    heads = [np.concatenate(pair) for pair in zip(model.tensors[:count], other.tensors, strict=False)]
    return model.pipeline(), heads, model.tensors[count:]


@each_export
def test_spare_axes(make, keys):
    pipeline, heads, priors = batch_of_two(make, keys)
    for images in 1, 2:
        expected = pipeline(*(head[:images] for head in heads), *priors)
        for axes in 0, 1, 2, -1, (1, 2):
            if axes == 0 and images == 2 and keys.get("num_classes") == 1 and make is ssd:
                continue  # its scores have a second axis of size one, which may be the spare one
            spelt = [np.expand_dims(head[:images], axes) for head in heads]
            assert_same(pipeline(*spelt, *(one[None, None] for one in priors)), expected)


@each_export
def test_no_batch_axis(make, keys):
    pipeline, heads, priors = batch_of_two(make, keys)
    expected = pipeline(*heads, *priors)[:1]
    assert_same(pipeline(*(head[0] for head in heads), *priors), expected)
    assert_same(pipeline(*(np.moveaxis(head[0], 0, -1).copy() for head in heads), *priors), expected)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_filtered_rows_with_no_batch_axis(rows):
    head = np.float32([[5, 5, 4, 4, 0.9], [25, 5, 4, 4, 0.8]])[:rows]
    assert [len(found) for found in detops.DecodedPipeline(num_classes=1)(head)] == [rows]


def test_on_any_device(backend):
    pipeline, [head], _ = batch_of_two(decoded, {})
    for spelt in head[0], head[:1, None], turned(head[:1]):
        assert_same(pipeline(spelt), pipeline(head[:1]))


def test_flattened_heads_do_not_pass_for_a_thin_grid():
    pipeline = detops.DflPipeline(num_classes=5, strides=[8])
    for images in 1, 2:
        with pytest.raises(ValueError, match="input_size"):
            pipeline.output_shapes((images, 960, 69))
    model = dfl(np.random.default_rng(0), strides=[8])
    assert_same(model.pipeline()(model.tensors[0].reshape(1, 69, 1, 960)), model.pipeline()(*model.tensors))


@each_export
@pytest.mark.parametrize("storage", ["float32", "float16", "float64", "int8"])
def test_views(make, keys, storage):
    pipeline, heads, priors = batch_of_two(make, keys | {"check": False})

    def call(arrays):
        return pipeline(*(detops.Quantized(one, 0.1) if storage == "int8" else one for one in arrays), *priors)

    heads = [((head * 10).clip(-128, 127) if storage == "int8" else head).astype(storage) for head in heads]
    expected = call(heads)
    for view in turned, np.asfortranarray, lambda head: np.repeat(head, 2, -1)[..., ::2]:
        assert_same(call(map(view, heads)), expected)
        assert_same(call([view(heads[0]), *heads[1:]]), expected)
    assert_same(call(head.swapaxes(0, 1).copy().swapaxes(0, 1) for head in heads), expected)


def test_five_axes_as_yolov5_permutes_them():
    pipeline, heads, _ = batch_of_two(anchored, {})
    views = [head.reshape(2, 2, 10, *head.shape[2:]).transpose(0, 1, 3, 4, 2) for head in heads]
    assert_same(pipeline(*views), pipeline(*heads))
    assert_same(pipeline(*(view[0] for view in views)), pipeline(*heads)[:1])


@pytest.mark.parametrize("make", [decoded, dfl, anchored, ssd])
def test_a_transposed_view_is_not_copied(make):
    pipeline, heads, priors = batch_of_two(make, {"num_classes": 80})
    views = [*map(turned, heads)]
    for view in views:
        view.flags.writeable = False
    pipeline(*views, *priors)
    tracemalloc.start()
    pipeline(*views, *priors)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(head.nbytes for head in heads) / 10
