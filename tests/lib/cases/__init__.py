"""Random public calls. Each module under this folder may add to these tables, by having one of the same name.

- `CASES`: by kernel, a function from a random generator to a `Case`.
- `BORROWERS`: the same for operators that have no kernel of their own, which the tests of variants do not reach.
- `CHECKS[kernel](rng, bands)` makes one random call that runs the kernel, and compares it with the reference. `bands`
  has the sizes that a variant accepts. Each of `CASES` gets one.
"""

from importlib import import_module
from pkgutil import walk_packages


def _gathered(table):
    modules = (import_module(found.name) for found in walk_packages(__path__, f"{__name__}."))
    return {name: entry for module in modules for name, entry in getattr(module, table, {}).items()}


CASES, BORROWERS, CHECKS = map(_gathered, ("CASES", "BORROWERS", "CHECKS"))
CHECKS |= {kernel: lambda rng, bands, make=make: make(rng).check() for kernel, make in CASES.items()}
