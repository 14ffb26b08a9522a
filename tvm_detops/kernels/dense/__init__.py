"""Dense plans, as TIR blocks over plain loops. `schedules/` finds the blocks by name and arranges their loops.

Every module of this folder is loaded, so a function under `@dense_body.register` needs no mention elsewhere.
"""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
