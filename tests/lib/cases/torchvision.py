"""Random calls of torchvision's operators on boxes."""

from support.inputs import choose

from cases import draw
from cases.case import Case
from cases.compare import same


def nms(rng, tame=False):
    count = draw.count(rng)
    tensors = draw.boxes(rng, (count,), special=True), draw.scores(rng, (count,), ("distinct",) if tame else ())
    return Case("torchvision.nms", tensors, {"iou_threshold": draw.iou_threshold(rng, False, 0.0, 0.2)}, (same,))


def batched_nms(rng, tame=False):
    plain = nms(rng, tame)
    labels = rng.integers(-1, choose(rng, 0, 2, 20), len(plain.tensors[0])) * choose(rng, 1, 2**32)
    return Case("torchvision.batched_nms", (*plain.tensors, labels), plain.attributes, (same,))


def box_iou(rng):
    rows, columns = min(draw.count(rng), 70), draw.count(rng)
    boxes = draw.boxes(rng, (rows + columns,), special=True)
    return Case(
        "torchvision.box_iou", choose(rng, (boxes[:rows], boxes[rows:]), (boxes[rows:], boxes[:rows])), {}, (same,)
    )


CASES = {"box_iou": box_iou}
BORROWERS = {"torchvision_nms": nms, "torchvision_batched_nms": batched_nms}
