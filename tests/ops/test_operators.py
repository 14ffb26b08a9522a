"""What holds for the operators of every framework."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from cases import BORROWERS, CASES, roi_align
from cases.case import as_tuple, public
from cases.compare import same
from numpy.testing import assert_array_equal

MAKERS = CASES | BORROWERS | {"paddle_roi_align": roi_align.paddle}
PRIORS = ["mnn_prior_box", "caffe_prior_box", "density_prior_box", "anchor_generator"]
WITH_NUM = ["multiclass_nms", "multiclass_nms_per_class", "matrix_nms", "generate_proposals", "collect_fpn"]
WITH_TOTAL = ["detection_output", "onnx_nms", "paddle_nms", "torchvision_nms", "torchvision_batched_nms"]
WITH_TOTAL += [name for name in CASES if name.startswith(("nnapi_hard", "nnapi_soft", "nnapi_proposals"))]
WITH_NUM += [f"{name}_float64" for name in WITH_NUM]
WITH_TOTAL += [f"{name}_float64" for name in WITH_TOTAL if f"{name}_float64" in MAKERS]
KEYWORD_TENSORS = ("rois_num", "scores", "category_idxs")


def cases(name, count=5):
    return [MAKERS[name](np.random.default_rng(seed)) for seed in range(200, 200 + count)]


def as_object(case):
    """The operator's object, and the tensors to call it with."""
    attributes = dict(case.attributes)
    tensors = [*map(public, case.tensors), *(attributes.pop(name) for name in KEYWORD_TENSORS if name in attributes)]
    return case.lookup("tvm_detops.ops", lambda name: name.title().replace("_", ""))(**attributes), tensors


def array(tensor):
    return tensor.data if hasattr(tensor, "zero_point") else tensor


def shape(tensor):
    if isinstance(tensor, list) and isinstance(tensor[0], np.ndarray):
        return [part.shape for part in tensor]
    return tensor if isinstance(tensor, tuple) else np.shape(array(tensor))


def flat_shapes(shapes):
    """distribute_fpn_proposals has lists of outputs."""
    return [one for entry in shapes for one in (entry if np.ndim(entry) == 2 else [entry])]


@pytest.mark.parametrize("name", BORROWERS)
def test_operator_equals_its_reference(cpu, name):
    for case in cases(name, 50):
        case.compare(case.actual(), case.expected())


@pytest.mark.parametrize("name", MAKERS)
def test_the_object_is_frozen_and_survives_pickling(name):
    [case] = cases(name, 1)
    operator, tensors = as_object(case)
    operator(*tensors)  # which leaves addresses in it
    copy = pickle.loads(pickle.dumps(operator))
    assert "_calls" not in vars(copy)
    assert (copy, hash(copy)) == (operator, hash(operator))
    case.compare(copy(*tensors), case.expected())
    with pytest.raises(FrozenInstanceError):
        operator.anything = 1


@pytest.mark.parametrize("name", MAKERS)
def test_output_shapes_need_no_kernel(name, no_kernels):
    no_kernels()
    for case in cases(name, 20):
        operator, tensors = as_object(case)
        bounds = flat_shapes(operator.output_shapes(*map(shape, tensors)))
        shapes = flat_shapes(map(shape, as_tuple(case.expected())))
        if name in (*WITH_NUM, *WITH_TOTAL, "distribute_fpn", "distribute_fpn_float64"):
            assert [one[1:] for one in bounds] == [one[1:] for one in shapes]
            assert all(bound[0] >= one[0] for bound, one in zip(bounds, shapes, strict=True))
        else:
            assert bounds == shapes


@pytest.mark.parametrize("name", WITH_NUM + WITH_TOTAL)
def test_padded_results_are_the_plain_ones_then_zeros(cpu, name):
    for case in cases(name, 8):
        operator, tensors = as_object(case.changed(padded=True))
        plain, padded = as_tuple(case.actual()), case.changed(padded=True).actual()
        assert tuple(map(shape, padded)) == operator.output_shapes(*map(shape, tensors))
        if name in WITH_TOTAL:
            *padded, total = padded
            assert_array_equal(total, np.int32(len(array(plain[0]))), strict=True)
        for long, short in zip(map(array, padded), map(array, plain), strict=True):
            same(long[: len(short)], short)
            assert not long[len(short) :].any()


def _strided(tensor):
    return np.stack([tensor, tensor], -1)[..., 0]


def _unaligned_and_read_only(tensor):
    return np.frombuffer(b"." + tensor.tobytes(), tensor.dtype, offset=1).reshape(tensor.shape)


def _with_wide_integers(tensor):
    return tensor.astype(np.int64) if tensor.dtype == np.int32 else tensor


def _with_wide_floats(tensor):
    return tensor.astype(np.float64) if tensor.dtype == np.float32 else tensor


def _disguised(tensor, disguise):
    if hasattr(tensor, "zero_point"):
        return replace(tensor, data=disguise(tensor.data))
    if isinstance(tensor, list):
        return [_disguised(part, disguise) for part in tensor]
    return disguise(tensor) if isinstance(tensor, np.ndarray) else tensor


@pytest.mark.parametrize("name", MAKERS)
def test_any_array(cpu, name):
    [case] = cases(name, 1)
    expected = case.expected()
    has_float64 = case.operator.startswith(("paddle", "torchvision", "onnx.roi_align"))
    disguises = _strided, _unaligned_and_read_only, _with_wide_integers, np.asfortranarray
    for disguise in disguises if has_float64 else (*disguises, _with_wide_floats):
        tensors = tuple(_disguised(tensor, disguise) for tensor in case.tensors)
        case.compare(replace(case, tensors=tensors).actual(), expected)


@pytest.mark.parametrize("name", MAKERS)
def test_a_later_call_leaves_a_result_alone(cpu, name):
    first, *later = cases(name, 3)
    result = first.actual()
    for case in later:
        case.actual()
    first.compare(result, first.expected())


@pytest.mark.parametrize("name", WITH_NUM + WITH_TOTAL + [name for name in CASES if "postprocess" in name])
def test_results_of_one_shape_share_no_memory(name):
    for case in cases(name):
        pairs = zip(as_tuple(case.actual()), as_tuple(case.actual()), strict=True)
        assert not any(np.shares_memory(array(first), array(second)) for first, second in pairs)


@pytest.mark.parametrize("name", PRIORS)
def test_priors_are_computed_once_for_a_shape_and_handed_out_as_copies(cpu, name, no_kernels):
    calls = cases(name)
    for case in calls:
        for output in as_tuple(case.actual()):
            output.fill(9)
    no_kernels()
    for case in calls:
        shapes = [(7, 5, *shape(tensor)[2:]) for tensor in case.tensors]
        for tensors in shapes, [np.broadcast_to(np.float32(0), one) for one in shapes]:
            case.compare(replace(case, tensors=tensors).actual(), case.expected())


@pytest.mark.parametrize("name", PRIORS)
def test_the_cache_of_priors_tells_every_shape_and_attribute_apart(cpu, name):
    first, *others = cases(name, 8)
    first.check()
    for other in others:
        replace(first, tensors=(other.tensors[0], *first.tensors[1:])).check()
        replace(first, tensors=(first.tensors[0], *other.tensors[1:])).check()
        replace(first, attributes=other.attributes).check()
