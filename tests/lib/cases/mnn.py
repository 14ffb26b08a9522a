"""Random calls of MNN's operator."""

from support.inputs import choose

from cases import draw
from cases.case import Case
from cases.compare import boxes_close


def prior_box(rng):
    least = rng.uniform(2, 90, rng.integers(1, 4))
    shapes = tuple((choose(rng, 1, 2), 3, *rng.integers(1, most, 2).tolist()) for most in (20, 400))
    attributes = {
        "min_sizes": least.tolist(),
        "max_sizes": choose(rng, [], (least * 1.7).tolist(), (least * 0.6).tolist()),
        "aspect_ratios": choose(rng, [], [2.0], [1.0, 2.0, 0.5, 2.0], [2.0, 3.0, 0.333]),
        "variances": rng.uniform(0.1, 1, 4).tolist(),
        "flip": draw.flag(rng),
        "clip": draw.flag(rng),
        "image_width": choose(rng, 0, -1, 320),
        "image_height": choose(rng, 0, 0, 240),
        "step_width": choose(rng, 0, 0, 16),
        "step_height": choose(rng, 0, -1, 9),
        "offset": choose(rng, 0.5, 0.0, 0.3),
        "keep_duplicate_ratios": draw.flag(rng, 0.3),
    }
    return Case("mnn.prior_box", shapes, attributes, (boxes_close,))


BORROWERS = {"mnn_prior_box": prior_box}
