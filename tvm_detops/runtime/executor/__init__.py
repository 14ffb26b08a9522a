"""The CPU's executor: a small CPython extension, and the programs that it runs."""

import os
from functools import cache
from importlib import import_module, util
from typing import Any

import numpy as np

from tvm_detops.runtime import places
from tvm_detops.runtime.executor import recipe
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.threads import threads_for
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.limits import check_scratch


@cache
@delaying_forks()
def extension() -> Any:
    """An install has it compiled. In a clone whose C has changed, it is compiled here."""
    try:
        if not (library := recipe.FOLDER / recipe.library_name()).exists():
            folder = recipe.FOLDER if os.access(recipe.FOLDER, os.W_OK) else places.cache_root()
            if not (library := folder / library.name).exists():
                folder.mkdir(parents=True, exist_ok=True)
                recipe.compile_into(folder)
        spec = util.spec_from_file_location("_executor", library)
        assert spec and spec.loader
        spec.loader.exec_module(module := util.module_from_spec(spec))
    except (OSError, ImportError) as error:
        raise DetopsError(f"cannot load the executor of tvm_detops; install the package again: {error}") from None
    numpy = import_module(f"numpy.{'core' if np.__version__.startswith('1.') else '_core'}._multiarray_umath")
    module.configure(numpy._ARRAY_API, np.dtype("uint8"), threads_for, check_scratch, DetopsError)
    return module
