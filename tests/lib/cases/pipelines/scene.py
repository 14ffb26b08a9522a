"""What the random calls of all families share: sizes, options, scores and storage.

A crowd has over 10,000 candidates, whose boxes nearly all overlap, so that the few survivors are far apart in rank.
"""

import numpy as np
from references.stages import sigmoid
from references.storage import load, quantize
from support.inputs import F, choose

from cases.draw import flag, size_in, wanted
from cases.pipelines.call import Call

AROUND_LANES = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)


class Scene:
    """Values are drawn as [images, anchors, channels]. `anchors` is a wish, unless `bands` has it."""

    def __init__(self, rng, bands, storage, soft, is_crowd):
        self.rng, self.bands, self.storage, self.soft, self.is_crowd = rng, bands, storage, soft, is_crowd
        self.classes = choose(
            rng, 1, 1, 2, 3, 4, 5, 6, 80, 91, int(rng.integers(1, 101)), *[choose(rng, *AROUND_LANES)] * 5
        )
        self.anchors = choose(rng, 1, 3, *AROUND_LANES, *rng.integers(4, 60 + 400 // self.classes, 8).tolist())
        self.images = choose(rng, 1, 1, 2, 3) if self.classes < 20 else choose(rng, 1, 1, 2)
        if is_crowd:
            self.images, (self.classes, self.anchors) = 1, choose(rng, (2, 13_000), (3, 13_000), (70, 200))
        elif size := wanted(rng, "long"):
            self.classes, self.anchors = min(self.classes, 2 + 600 // size), size
        elif size := wanted(rng, "classes"):
            self.classes, self.anchors = size, min(self.anchors, 2 + 600 // size)
        if "classes" in bands:
            self.classes = size_in(rng, bands, "classes", 1, 40)
        if "anchors" in bands:
            self.anchors = size_in(rng, bands, "anchors", 1, 200)
        self.layout = choose(rng, "nchw", "nhwc")
        self.keypoints, self.keypoint_values = choose(rng, 0, 0, 0, 1, 2, 17), choose(rng, 2, 3)
        self.extra_channels = choose(rng, 0, 0, 0, 1, 5, 32)
        self.corrupted = choose(rng, (), (), (), ("scores",), ("scores", "boxes")) if storage != "q8" else ()

    def normal(self, count, channels, mean=0.0, spread=1.0):
        return self.rng.normal(mean, spread, (self.images, count, channels)).astype(F)

    def corrupt(self, values, kind, special=(np.nan, np.inf, -np.inf)):
        if kind not in self.corrupted or self.is_crowd:
            return values
        return np.where(self.rng.random(values.shape) < 0.02, self.rng.choice(F(special), values.shape), values)

    def logits(self, count, channels, mean=None):
        """On a lattice, so that scores tie exactly or differ widely."""
        usual = 2 if self.is_crowd else choose(self.rng, -0.5, -0.5, -3 if channels > 8 else 1)
        spread, step = choose(self.rng, 0, *[1.5] * 9), choose(self.rng, 0.25, 0.5, 1)
        return ((self.normal(count, channels, usual if mean is None else mean, spread) / step).round() * step).clip(
            -7, 7
        )

    def scores(self, count, channels, ready, mean=None):
        """Logits, or else ready scores, which are now and then below 0 or over 1."""
        values = self.logits(count, channels, mean)
        if ready:
            fine = sigmoid(values + self.normal(count, channels, 0, 0.3))
            values = choose(self.rng, sigmoid(values), fine, fine if self.is_crowd else values / 2 + F(0.25))
        return self.corrupt(values, "scores")

    def is_small(self, count):
        """The few anchors of a crowd whose boxes are small."""
        return self.rng.random((self.images, count, 1)) < 8 / count

    def tail(self, count):
        return self.normal(count, self.keypoints * self.keypoint_values + self.extra_channels, 0.3, 0.3)

    def grids(self, cells, most_heads):
        """The input's (width, height), the strides, and each head's (height, width), for about so many cells."""
        heads = choose(self.rng, 1, 2, 3, 3, most_heads)
        strides = [8 << level for level in range(min(heads, most_heads))][:: choose(self.rng, 1, -1)]
        if "anchors" in self.bands:
            strides, cells = ([32, 16], cells // 5) if cells % 5 == 0 else ([16], cells)
        divisors = [side for side in range(1, int(cells**0.5) + 1) if cells % side == 0]
        height = divisors[-1] if cells > 500 else choose(self.rng, *divisors[-2:])
        size = np.array([cells // height, height])[:: choose(self.rng, 1, -1)]
        size = size * strides[0] if "anchors" in self.bands else size * 8 - self.rng.integers(0, 4, 2) * flag(self.rng)
        return size.tolist(), strides, [tuple((-(-size[::-1] // stride)).tolist()) for stride in strides]

    def lay_out(self, values, grid=None):
        values = values.reshape(self.images, *grid, -1) if grid else values
        return np.ascontiguousarray(np.moveaxis(values, -1, 1) if self.layout == "nchw" else values)

    def quantized(self, values):
        """With a type, a scale and a zero point of its own."""
        dtype, is_signed = choose(self.rng, np.int8, np.uint8), values.min() < 0 or flag(self.rng)
        scale = max(float(np.abs(values).max()), 0.1) / (100 if is_signed else 255)
        scale = choose(self.rng, 2 ** np.ceil(np.log2(scale)), scale * self.rng.uniform(1, 1.3))
        zero_point = np.iinfo(dtype).min + (int(self.rng.integers(102, 154)) if is_signed else 0)
        return quantize(values, dtype, float(F(scale)), zero_point)

    def store(self, values):
        return self.quantized(values) if self.storage == "q8" else values.astype(self.storage)

    def _options(self, labels, exact_boxes):
        rng = self.rng
        options = {
            "score_threshold": choose(rng, 0.0, 0.0, 0.03, 0.3, 0.3, 0.6, *([0.9] if self.bands else [])),
            "iou_threshold": choose(rng, 0.0, 0.1, 0.45, 0.7, *((0.25, 1 / 3, 0.5, 1.0) if exact_boxes else (0.3,))),
            "max_detections": choose(rng, 1, 5, 17, 64, 300, None if self.anchors * self.classes < 1000 else 100),
            "multi_label": flag(rng),
            "class_agnostic": flag(rng, 0.4),
            "pre_nms_top_k": choose(rng, None, None, None, None, 1, 16, 40, 200),
            "classes": rng.permutation(labels)[: rng.integers(1, len(labels) + 1)].tolist()
            if flag(rng, 0.25)
            else None,
        }
        if self.is_crowd:
            options |= {
                "score_threshold": 0.0,
                "iou_threshold": 0.1,
                "max_detections": choose(rng, 6, 20),
                "pre_nms_top_k": choose(rng, None, None, 9000),
                "classes": None,
            }
            options |= {"multi_label": True, "class_agnostic": True} if self.classes > 3 else {}
        if self.soft:
            options |= {"soft_nms": choose(rng, "linear", "gaussian"), "soft_sigma": choose(rng, 0.1, 0.5, 2.0)}
        return options

    def _pictures(self, input_size):
        if flag(self.rng, 0.6):
            return None
        scales, paddings = self.rng.uniform(0.3, 2, (self.images, 2)), self.rng.integers(0, 3, (self.images, 2))
        sizes = np.ceil(0.9 * np.array(input_size) / scales)
        return np.stack([sizes, scales, paddings], 1).tolist()

    def _package_settings(self, settings, tensors):
        chosen = {"check": False}  # these values are no detector's
        chosen |= {"padded": settings["max_detections"] is not None and flag(self.rng, 0.2)}
        shapes = [load(tensor).shape for tensor in tensors]
        if len(shapes[0]) == 5 or (all(shape[1] != shape[-1] for shape in shapes) and flag(self.rng)):
            chosen["layout"] = "auto"
        if all(hasattr(tensor, "scale") for tensor in tensors) and flag(self.rng):
            chosen["quantization"] = [(tensor.scale, tensor.zero_point) for tensor in tensors]
        return chosen

    def call(self, keys, tensors, exact_boxes=False, exact_scores=False, salt=None):
        """`keys` are the family's own, and `tensors` are stored."""
        shared = {name: getattr(self, name) for name in ("layout", "keypoints", "keypoint_values", "extra_channels")}
        keys = {"num_classes": self.classes} | shared | keys
        labels = range(keys.get("background") == "class_0", keys["num_classes"])
        settings = self._options(labels, exact_boxes) | keys
        if settings.get("soft_nms") == "gaussian":
            exact_boxes = exact_scores = False
        if exact_scores and not self.is_crowd and flag(self.rng, 0.4):
            scores = Call(settings, tensors).anchors[0].scores
            settings["score_threshold"] = float(self.rng.choice([0, *scores[(scores >= 0) & (scores < 0.8)][:200]]))
        extra = self._pictures(keys["input_size"]), self._package_settings(settings, tensors)
        return Call(settings, tensors, exact_boxes, exact_scores, salt, *extra)
