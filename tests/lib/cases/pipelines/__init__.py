"""Random calls of the pipelines, checked against their references."""

from cases.draw import flag
from cases.pipelines import ssd, yolo
from cases.pipelines.scene import Scene

# By the name that a kernel starts with.
FAMILIES = {"yolo": yolo.with_objectness, "decoded": yolo.decoded, "dfl": yolo.dfl, "ssd": ssd.ssd}


def random_call(rng, bands, family, storage, soft):
    """The first call in which rounding decides no index."""
    is_crowd = flag(rng, 0.08) and not bands
    while True:
        call = FAMILIES[family](Scene(rng, bands, storage, soft, is_crowd))
        if call.is_steady():
            return call


def check(rng, bands, family, storage, soft):
    random_call(rng, bands, family, storage, soft).check()
