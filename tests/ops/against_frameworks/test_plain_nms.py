import numpy as np
import pytest
from numpy.testing import assert_array_equal
from references import nms
from support import inputs

from tvm_detops.bench.peers import onnxruntime, paddle


@pytest.mark.parametrize(
    ("package", "prepare", "score_kind"),
    [
        ("onnxruntime", onnxruntime.nms, "distinct"),
        ("onnxruntime", onnxruntime.nms, "tied"),
        ("paddle", paddle.nms, "distinct"),
    ],
)
@pytest.mark.parametrize("kind", ["clustered", "crowded", "lattice", "any_size"])
def test_nms_is_the_frameworks(package, prepare, score_kind, kind):
    pytest.importorskip(package)
    for seed, threshold in enumerate([0.0, 0.25, 0.5, 0.7]):
        rng = np.random.default_rng(seed)
        boxes, scores = inputs.boxes(rng, 400, kind), inputs.scores(rng, 400, score_kind)
        peer = prepare(boxes, scores, threshold)
        assert_array_equal(nms.nms(boxes, scores, threshold), peer.answer(peer.call()))
