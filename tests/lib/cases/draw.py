"""The parts that random calls are drawn from. A `tame` call stays where the real framework's answer is defined."""

import numpy as np
from references.stages import exp
from references.storage import load, quantize
from support import inputs
from support.inputs import F, choose

MANY = 400  # boxes, from which a call is left to keep hundreds of them
ORDERED = ("clustered", "crowded", "sparse", "identical", "lattice", "lattice", "any_size")
FINITE = (*ORDERED, "far_from_zero", "tiny", "flipped")


def flag(rng, chance=0.5):
    return bool(rng.random() < chance)


class Sized(np.random.Generator):
    """Draws calls whose long axis (boxes, cells or channels) has this size, or whose classes do."""

    def __init__(self, seed, size, of_classes=False):
        super().__init__(np.random.PCG64([seed, size, of_classes]))
        self.wanted = {"classes" if of_classes else "long": size}


def wanted(rng, axis, otherwise=None):
    return getattr(rng, "wanted", {}).get(axis, otherwise)


def size_in(rng, bands, name, usual_least, usual_most, axis=None):
    least, most = bands.get(name, (1, 2**31))
    if size := wanted(rng, axis):
        return min(max(size, least), most)
    least, most = bands.get(name, (usual_least, usual_most))
    return int(rng.integers(least, min(most, least + usual_most) + 1))


def count(rng):
    if hasattr(rng, "wanted"):
        return wanted(rng, "long") or choose(rng, 1, 3, 9)
    if flag(rng, 0.08):
        return int(rng.integers(MANY, 600))
    return choose(rng, 1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, *rng.integers(4, 140, 5).tolist())


def classes_and_images(rng, boxes):
    """Fewer where there are more boxes, so that a reference stays quick."""
    if classes := wanted(rng, "classes"):
        return classes, choose(rng, 1, 2)
    if boxes >= MANY:
        return choose(rng, 1, 2), 1
    classes = choose(rng, 1, 2, 3, 5, *([8, 15, 16, 17, 33, 65] if boxes < 20 else [9] if boxes < 40 else []))
    return classes, choose(rng, 1, 1, 2, 3) if classes < 10 else 1


def grid_and_anchors(rng):
    """(height, width, anchors of a cell)."""
    if size := wanted(rng, "long"):
        return choose(rng, (size, 1, 1), (1, size, 1), (1, 1, size), (1, size, 3))
    if flag(rng, 0.08):
        return choose(rng, (13, 11, 3), (8, 17, 4))
    return choose(rng, (1, 1, 1), (4, 4, 1), (1, 17, 1), (3, 11, 1), (4, 4, 4), (5, 1, 13), *rng.integers(1, 7, (6, 3)))


def grid(rng, most):
    """(height, width)."""
    sides = rng.integers(1, most, 2).tolist()
    return (min(sides[0], 3), wanted(rng, "long")) if wanted(rng, "long") else tuple(sides)


def limit(rng, boxes, *special, rarely=1):
    if boxes >= MANY:
        return boxes
    return rarely if flag(rng, 0.03) else choose(rng, *special, 1, 3, 10, 17, 40, 100)


def split(rng, total, parts):
    """Counts that add up to `total`; often one is zero."""
    cuts = rng.integers(0, total + 1, parts - 1) * (rng.random(parts - 1) < 0.8)
    return np.diff(np.r_[0, np.sort(cuts), total]).astype(np.int32)


def boxes(rng, shape, kinds=FINITE, special=False):
    """[*shape, 4]. The boxes along the last axis of `shape` make one scene."""
    kind = choose(rng, *(("sparse", "lattice") if shape[-1] >= MANY else kinds))
    result = np.reshape([inputs.boxes(rng, shape[-1], kind) for _ in np.ndindex(shape[:-1])], (*shape, 4))
    if special and flag(rng, 0.15):
        # One value of a box at most: beside a flipped side, C++ leaves the fate of a NaN to the order of operands.
        at = np.arange(4) == rng.integers(0, 4, (*shape, 1))
        return np.where(at & (kind != "flipped"), inputs.corrupt(rng, result, 0.1), result)
    return result


def scores(rng, shape, kinds=()):
    return inputs.scores(rng, int(np.prod(shape)), choose(rng, *kinds or inputs.SCORE_KINDS)).reshape(shape)


def score_threshold(rng, table, *usual):
    """Half of the time, exactly one of the lower scores."""
    values = load(table).ravel()
    values = values[np.abs(values) < 1e4]
    values = values[values < values.max(initial=-np.inf)] if flag(rng, 0.9) else values
    return float(rng.choice(values, 2).min()) if len(values) and flag(rng) else choose(rng, usual[0], *usual)


def iou_threshold(rng, grows=False, *special):
    """Round values, which lattice boxes meet exactly, unless the last bit of an exp could then decide."""
    return float(rng.uniform(0.1, 0.8)) if grows else choose(rng, *special, 0.1, 0.25, 1 / 3, 0.5, 0.5, 0.7, 1.0)


def deltas(rng, shape, grows, special=False):
    """[*shape, 4]: two shifts, then two exponents, which are zero unless the boxes grow."""
    shifts = choose(rng, np.zeros((*shape, 2)), rng.integers(-2, 3, (*shape, 2)) / 2, rng.normal(0, 0.3, (*shape, 2)))
    result = np.concatenate([shifts, rng.normal(0, 0.4, (*shape, 2)) * grows], -1).astype(F)
    return inputs.corrupt(rng, result) if special and flag(rng, 0.15) else result


class Storage:
    """Stores the tensors of one call as float32, float16 or q8, the last with one signedness."""

    def __init__(self, rng, name):
        self.rng, self.is_float = rng, name != "q8"
        self.dtype = np.dtype(name if self.is_float else choose(rng, np.uint8, np.int8))

    @np.errstate(over="ignore")
    def values(self, array, *scales, zero_points=(0, 3, 100, 128)):
        if self.is_float:
            return array.astype(self.dtype)
        zero_point = int(np.iinfo(self.dtype).min) + choose(self.rng, *zero_points)
        return quantize(array, self.dtype, float(F(choose(self.rng, *scales))), zero_point)

    def scores(self, array):
        return self.values(array, 1 / 256, 1 / 128, 0.01, 0.125)

    def deltas(self, array):
        return self.values(array, 1 / 64, 0.05, 0.25, zero_points=(100, 128, 191))

    def coordinates(self, array, dtype=np.uint16):
        return self.values(np.asarray(array)) if self.is_float else quantize(array, dtype, 0.125, 0)


def _rough_exp(sign):
    """Off by 2 ulp, up or down by the argument's bits, and exact at zero."""

    def rough(x):
        direction = np.where(np.bitwise_count(x.view(np.uint32)) % 2, sign, -sign) * (x != 0)
        return exp(x) * F(1 + direction * 2.0**-22)

    return rough


def steady(make, choices):
    """The first case of `make()` in which the last bits of exp do not change `choices(outputs)`."""
    while True:
        case = make()
        exact, *rough = (choices(case.changed(exp=one).expected()) for one in (exp, _rough_exp(1), _rough_exp(-1)))
        if all(np.array_equal(exact, other, equal_nan=True) for other in rough):
            return case
