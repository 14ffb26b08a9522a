"""Random calls of the pipelines, checked against their references.

A module of this folder lists its own in `CALLS`: for the family of kernels that they run, functions from a `Scene`.
"""

from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from support.inputs import choose

from cases.draw import flag
from cases.pipelines.scene import Scene
from tvm_detops.spec.plans import families
from tvm_detops.spec.plans.detection import Soft

_TABLES = [getattr(import_module(f"{__name__}.{found.name}"), "CALLS", {}) for found in iter_modules(__path__)]
FAMILIES = {one.name: [make for table in _TABLES for make in table.get(one.name, ())] for one in families.FAMILIES}


def random_call(rng, bands, family, storage, soft):
    """The first call in which rounding decides no index."""
    is_crowd, makers = flag(rng, 0.08) and not bands, FAMILIES[family]
    while True:
        scene = Scene(rng, bands, storage, soft, is_crowd)
        call = choose(rng, *makers)(scene)
        if call.is_steady():
            return call


def check(rng, bands, family, storage, soft):
    random_call(rng, bands, family, storage, soft).check()


CHECKS = {
    f"{stem}_{storage}": partial(check, family=family.name, storage=storage, soft=isinstance(suppression, Soft))
    for family in families.FAMILIES
    for stem, suppression in family.stems.items()
    for storage in families.STORAGES
}
