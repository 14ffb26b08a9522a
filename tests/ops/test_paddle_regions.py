"""generate_proposals, the two FPN operators and roi_align."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from support.calls import Call, each_change, shapes

from tvm_detops.ops import paddle

F = np.float32
ANCHORS = F([[[[0, 0, 4, 4]], [[8, 0, 8.5, 4]], [[10, 0, 30, 4]]]])
proposals = Call(
    paddle.generate_proposals,
    {
        "scores": F([[[[0.25, 0.75, 0.5]]]]),
        "bbox_deltas": np.zeros((1, 4, 1, 3), F),
        "img_size": F([[10, 20]]),
        "anchors": ANCHORS,
        "variances": np.ones_like(ANCHORS),
    },
    return_rois_num=True,
)
ROIS = F([[0, 0, side, side] for side in (224, 5000, 223, 0, 448)])
distribute = Call(
    paddle.distribute_fpn_proposals, {"fpn_rois": ROIS}, min_level=2, max_level=5, refer_level=4, refer_scale=224
)
collect = Call(
    paddle.collect_fpn_proposals,
    {
        "multi_rois": [ROIS[:3], ROIS[3:]],
        "multi_scores": [F([[0.5], [0.25], [0.75]]), F([[0.5], [1]])],
        "rois_num_per_level": [np.int32([1, 0, 2]), np.int32([2, 0, 0])],
    },
    post_nms_top_n=9,
)
roi_align = Call(
    paddle.roi_align,
    {"x": F([[[[0, 0], [0, 0]]], [[[5, 6], [9, 10]]]]), "boxes": F([[0, 0, 1, 1]]), "boxes_num": np.int32([0, 1])},
    output_size=1,
)


@pytest.mark.parametrize(
    ("change", "rois"),
    [
        ({}, [[10, 0, 20, 4], [0, 0, 4, 4]]),
        ({"min_size": 4.0}, [[10, 0, 20, 4], [0, 0, 4, 4]]),
        ({"pixel_offset": True}, [[8, 0, 8.5, 4], [10, 0, 19, 4], [0, 0, 4, 4]]),
        ({"pre_nms_top_n": 2}, [[10, 0, 20, 4]]),
        ({"post_nms_top_n": 1}, [[10, 0, 20, 4]]),
        ({"post_nms_top_n": 1, "nms_thresh": 0.0}, [[10, 0, 20, 4], [0, 0, 4, 4]]),
    ],
)
def test_known_proposals(cpu, change, rois):
    assert proposals(**change)[0].tolist() == rois


@each_change({"min_size": 5.0}, {"pre_nms_top_n": 1}, {"scores": np.full((1, 1, 1, 3), np.nan, F)})
def test_an_image_with_no_proposal_gets_one_box_of_zeros(cpu, change):
    assert [output.tolist() for output in proposals(**change)] == [[[0, 0, 0, 0]], [[0]], [1]]


def test_a_proposal_grows_at_most_62_and_a_half_times(cpu):
    deltas = np.tile(F([0, 0, 50, 0])[:, None, None], (1, 1, 1, 3))
    rois = proposals(bbox_deltas=deltas, img_size=F([[10, 2000]]), pre_nms_top_n=1)[0]
    assert_allclose(rois, [[0, 0, 8.25 + 62.5 / 4, 4]], rtol=1e-6)


def test_counts_of_proposals_come_when_asked_for_or_padded(cpu):
    assert proposals(return_rois_num=False)[2] is None
    assert proposals(return_rois_num=False, padded=True)[2].tolist() == [2]


def test_proposals_of_no_images(cpu):
    none = {name: proposals.tensors[name][:0] for name in ("scores", "bbox_deltas", "img_size")}
    assert shapes(proposals(**none)) == ((0, 4), (0, 1), (0,))


@each_change(
    {"scores": np.zeros((1, 1, 3), F)},
    {"bbox_deltas": np.zeros((1, 1, 3, 4), F)},
    {"img_size": F([[10, 20]] * 2)},
    {"img_size": F([[10, 20, 1]])},
    {"anchors": ANCHORS[:, :2]},
    {"variances": ANCHORS[:, :2]},
    {"pre_nms_top_n": 1.5},
    {"nms_thresh": None},
)
def test_bad_input_of_generate_proposals_is_named(cpu, change):
    proposals.assert_rejects(change)


def test_known_levels(cpu):
    levels, restore, counts = distribute(rois_num=np.int32([0, 4, 1]))
    assert [level[:, 2].tolist() for level in levels] == [[0], [223], [224], [5000, 448]]
    assert restore.tolist() == [[2], [3], [1], [0], [4]]
    assert [level.tolist() for level in counts] == [[0, 1, 0]] * 3 + [[0, 1, 1]]
    assert [len(level) for level in distribute(pixel_offset=True)[0]] == [1, 0, 2, 2]
    assert distribute()[2] is None


def test_a_lone_roi_is_emitted_once(cpu):
    levels, _, counts = distribute(fpn_rois=ROIS[:1], rois_num=np.int32([0, 1]))
    assert (shapes(levels), counts[2].tolist()) == (((0, 4), (0, 4), (1, 4), (0, 4)), [0, 1])


@given(arrays(F, st.tuples(st.integers(0, 40), st.just(4))))
def test_restore_undoes_the_distribution_of_any_floats(cpu, rois):
    levels, restore, counts = distribute(fpn_rois=rois, rois_num=np.int32([len(rois)]))
    assert_array_equal(np.concatenate(levels)[restore[:, 0]], rois, strict=True)
    assert [len(level) for level in levels] == np.concatenate(counts).tolist()


@each_change(
    {"fpn_rois": ROIS[:, :3]},
    {"min_level": 0},
    {"max_level": 2},
    {"max_level": 101},
    {"refer_scale": 0},
    {"refer_scale": 22.4},
    *[{"rois_num": np.int32(counts)} for counts in ([4], [6], [6, -1])],
)
def test_bad_input_of_distribute_is_named(cpu, change):
    distribute.assert_rejects(change)


@pytest.mark.parametrize(
    ("most", "rows", "counts"),
    [(9, [4, 3, 0, 2, 1], [3, 0, 2]), (3, [4, 3, 2], [2, 0, 1]), (1, [4], [1, 0, 0]), (0, [], [0, 0, 0])],
)
def test_collect_takes_the_best_of_the_batch_and_the_later_of_equals(cpu, most, rows, counts):
    rois, num = collect(post_nms_top_n=most)
    assert_array_equal(rois, ROIS[rows], strict=True)
    assert_array_equal(num, np.int32(counts), strict=True)


def test_collect_from_empty_levels(cpu):
    rois, num = collect(multi_rois=[ROIS[:0]], multi_scores=[ROIS[:0, :1]], rois_num_per_level=[np.int32([0, 0])])
    assert (rois.shape, num.tolist()) == ((0, 4), [0, 0])


@each_change(
    {"multi_rois": [], "multi_scores": [], "rois_num_per_level": []},
    {"multi_rois": [ROIS[:3], ROIS[3:, :3]]},
    {"multi_scores": [F([[1]] * 3)]},
    {"multi_scores": [F([[1]] * 2), F([[1]] * 3)]},
    {"rois_num_per_level": [np.int32([3])]},
    {"rois_num_per_level": [np.int32([3]), np.int32([1, 1])]},
    {"rois_num_per_level": [np.int32([2]), np.int32([3])]},
    {"rois_num_per_level": [np.int32([4, -1]), np.int32([1, 1])]},
    {"post_nms_top_n": -1},
)
def test_bad_input_of_collect_is_named(cpu, change):
    collect.assert_rejects(change)


def test_roi_align_is_aligned_by_default(cpu):
    assert (roi_align().item(), roi_align(aligned=False).item()) == (5, 7.5)


@each_change(
    {"x": np.ones((2, 2, 2), F)},
    {"boxes": F([[0, 0, 0, 1, 1]])},
    *[{"boxes_num": np.int32(counts)} for counts in ([1], [0, 0, 1], [1, 1], [0, 0], [2, -1])],
    {"boxes_num": None},
    {"output_size": 0},
    {"output_size": (1, -1)},
    {"output_size": (1, 2, 3)},
    {"spatial_scale": 0.0},
)
def test_bad_input_of_roi_align_is_named(cpu, change):
    roi_align.assert_rejects(change)
