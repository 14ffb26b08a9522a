"""One call of a pipeline, which both the package and the reference can answer."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from references import pipelines as reference
from references.storage import Quantized

import tvm_detops as detops
from cases.case import public
from cases.compare import close, same
from tvm_detops.pipelines._files import families

FIELDS = ("boxes", "scores", "classes", "indices", "keypoints", "extras", "rotated", "corners")
_STORAGES = {"float32": "float32", "float16": "float16", "int8": "q8", "uint8": "q8"}


def create(family, **keys):
    """The package's pipeline for the keys of a file."""
    if "heads" in keys:
        keys["heads"] = [detops.YoloHead(**head) for head in keys["heads"]]
    if "priors" in keys:
        priors = dict(keys["priors"])
        keys["priors"] = getattr(detops, f"{priors.pop('convention').title()}Priors")(**priors)
    return families()[family](**keys)


def scales(tensors):
    """As `quantization` has them. Those of float tensors are to be ignored."""
    return [(getattr(tensor, "scale", 3.0), getattr(tensor, "zero_point", 1)) for tensor in tensors]


def plain(tensor):
    return tensor.data if isinstance(tensor, Quantized) else tensor


def _noise(values, salt=0):
    """From -1 to 1, and the same for equal values with equal salt."""
    bits = np.ascontiguousarray(values).view(np.uint32) + np.uint32(salt)
    for _ in range(2):
        bits = (bits ^ (bits >> 15)) * np.uint32(2654435761)
    return np.float32(bits / 2**31 - 1)


@dataclass(frozen=True)
class Call:
    settings: dict
    tensors: list
    exact_boxes: bool = False  # whether every right implementation computes the same bits
    exact_scores: bool = False
    salt: np.ndarray | None = None  # [images, anchors, 1]; equal scores are a sure tie only where this is equal too
    pictures: list | None = None  # (size, scale, padding) of each image
    package_settings: dict = field(default_factory=dict)  # these change no detection

    @property
    def extent(self):
        """The size of the numbers that a corner is the difference of."""
        return max(*self.settings["input_size"], 64)

    @property
    def heads(self):
        return self.tensors[: len(self.tensors) - reference.passes_priors(self.settings)]

    @property
    def storage(self):
        kinds = {_STORAGES.get(plain(head).dtype.name, "mixed") for head in self.heads}
        return kinds.pop() if len(kinds) == 1 else "mixed"

    def _select(self, image, anchors, **changes):
        return reference.select(self.settings | changes, anchors, self.pictures and self.pictures[image])

    @cached_property
    def anchors(self):
        return reference.decode(self.settings, self.tensors)

    @cached_property
    def expected(self):
        return [self._select(*image) for image in enumerate(self.anchors)]

    def _shaken(self, image, sign):
        anchors, salt = self.anchors[image], 0 if self.salt is None else self.salt[image]
        boxes, scores = anchors.boxes, anchors.scores
        if not self.exact_boxes:
            boxes = boxes + sign * 1e-6 * (np.abs(boxes) + self.extent) * _noise(boxes)
        if not self.exact_scores:
            scores = scores * (1 + sign * 4e-6 * _noise(scores, salt))
        boxes = np.where(np.isfinite(anchors.boxes), boxes, anchors.boxes)
        return self._select(image, anchors._replace(boxes=boxes, scores=scores))

    @property
    def _decays(self):
        return bool(self.settings.get("soft_nms")) or self.settings.get("nms") == "matrix"

    def _has_decayed_ties(self, image):
        """Scores that started equal and decayed a little can end an ulp apart, however the boxes are shaken."""
        limit, anchors = self.settings["max_detections"], self.anchors[image]
        found = self._select(image, anchors, max_detections=limit and limit + 1)
        decayed = found.scores != anchors.scores[found.indices, found.classes]
        near = np.isclose(found.scores[:-1], found.scores[1:], rtol=2e-6, atol=0)
        if self.settings["class_agnostic"]:
            near &= np.diff(found.indices) != 0  # an anchor's classes decay alike
        return (near & (decayed[:-1] | decayed[1:])).any()

    def _has_jumped(self, shaken, scores):
        """A side that is truncated to whole pixels can lose one to an ulp, and a decayed score then changes with it."""
        return self.settings.get("iou_rule") == "truncated" and not np.allclose(shaken, scores, 1e-5, 1e-5)

    @np.errstate(all="ignore")
    def is_steady(self):
        """Whether the same detections come out with errors several times those of an exp, in both directions."""
        if self._decays and not self.exact_boxes and any(map(self._has_decayed_ties, range(len(self.anchors)))):
            return False
        return all(
            np.array_equal([shaken.indices, shaken.classes], [expected.indices, expected.classes])
            and not self._has_jumped(shaken.scores, expected.scores)
            for image, expected in enumerate(self.expected)
            for shaken in (self._shaken(image, 1), self._shaken(image, -1))
        )

    def actual(self):
        """A dict of the fields for each image."""
        pipeline = create(**self.settings | self.package_settings)
        tensors = [*map(plain if "quantization" in self.package_settings else public, self.tensors)]
        found = pipeline(*tensors, geometry=self.pictures and [detops.Geometry(*one) for one in self.pictures])
        if not pipeline.padded:
            return [{name: getattr(image, name) for name in FIELDS} for image in found]
        arrays = {name: getattr(found, name) for name in FIELDS if getattr(found, name) is not None}
        shapes = [array.shape for array in arrays.values()]
        shapes.insert(4, found.counts.shape)
        assert pipeline.output_shapes(*(tensor.shape for tensor in tensors)) == tuple(shapes)
        counts = list(enumerate(found.counts))
        assert not any(array[image, count:].any() for array in arrays.values() for image, count in counts)
        return [{name: array[image, :count] for name, array in arrays.items()} for image, count in counts]

    def check(self):
        pixels = 1e-5 * self.extent * (4 if self.pictures else 1)
        for found, expected in zip(self.actual(), self.expected, strict=True):
            for name in ("indices", "classes", "extras"):
                same(found.get(name), getattr(expected, name))
            close(found["boxes"], expected.boxes, 1e-5, pixels)
            close(found["scores"], expected.scores, 4e-6, 2e-5 if self._decays else 0)
            if hasattr(expected, "rotated"):
                close(found["rotated"][:, 4], expected.rotated[:, 4], 1e-5, 1e-5)
                for name in ("rotated", "corners"):
                    close(found[name], getattr(expected, name), 1e-5, pixels)
            if expected.keypoints is None:
                assert found.get("keypoints") is None
            else:
                close(found["keypoints"][..., :2], expected.keypoints[..., :2], 1e-5, pixels)
                close(found["keypoints"][..., 2:], expected.keypoints[..., 2:], 4e-6)
