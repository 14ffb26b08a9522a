"""Calling a kernel: the variant for the shape, remembered, and scratch for each thread."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tvm_detops.runtime.bundles import find_bundle, find_or_build_bundle
from tvm_detops.runtime.forks import delaying_forks
from tvm_detops.runtime.memo import Memo
from tvm_detops.runtime.threads import get_threads, run_parts
from tvm_detops.spec.devices import Device
from tvm_detops.spec.errors import DetopsError
from tvm_detops.spec.limits import MAX_ELEMENTS, check_limit
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import SPLIT
from tvm_detops.spec.variants import best_variant

KEPT_SCRATCH_WORDS = (256 << 20) // 8  # a thread holds on to no more than this between calls
_NO_SCRATCH = np.empty(1, "int64")  # given it, a kernel only says how much it needs


class Choice(NamedTuple):
    """All that dispatch looks at."""

    kernel: str
    sizes: dict[str, int]


@cache
@delaying_forks()
def _ffi() -> Any:
    import tvm_ffi  # slow to import, and not needed until a kernel runs

    return tvm_ffi


def prepared(array: NDArray[Any]) -> Any:
    """The array as a kernel argument that costs less to pass."""
    return _ffi().from_dlpack(array)


@cache
@delaying_forks()
def loaded(kernel: str, device: Device | None = None) -> list[tuple[Any, Callable[..., int]]]:
    """Loads all the variants at once, so that a later rebuild of the bundle cannot take one away."""
    bundle, functions = find_or_build_bundle(kernel, device), []
    for variant in bundle.variants(kernel):
        try:
            functions.append((variant, _ffi().load_module(str(bundle.folder / variant.library))[variant.symbol]))
        except (RuntimeError, AttributeError) as error:
            raise DetopsError(f"cannot load {bundle.folder / variant.library}: {error}") from None
    return functions


_chosen: dict[str, Memo[tuple[int, ...], Callable[..., int]]] = {}  # by kernel, and then by sizes
_is_built: dict[str, bool] = {}


def _function(kernel: "Kernel", sizes: tuple[int, ...]) -> Callable[..., int]:
    functions, _is_built[kernel.name] = loaded(kernel.name), True
    best = best_variant([variant for variant, _ in functions], kernel.choice(sizes).sizes)
    return next(function for variant, function in functions if variant is best)


def forget_kernels() -> None:
    """Makes the next call look its kernel up again, as the environment then says."""
    loaded.cache_clear()
    _is_built.clear()
    for functions in _chosen.values():
        functions.clear()


def check_scratch(words: int) -> int:
    check_limit("the working memory for inputs of these sizes, in bytes,", 8 * words, 8 * MAX_ELEMENTS)
    return words


class _Thread(threading.local):
    scratch: Any = _NO_SCRATCH


_thread = _Thread()


class Kernel:
    """A kernel of the registry, and the dimensions that choose among its variants."""

    def __init__(self, name: str, *dimensions: str) -> None:
        self.name, self._dimensions, self._functions = name, dimensions, _chosen.setdefault(name, Memo(4096))

    def choice(self, sizes: tuple[int, ...]) -> Choice:
        return Choice(self.name, dict(zip(self._dimensions, sizes, strict=True)))

    def is_built(self) -> bool:
        """Whether it can run without being built first. The disk is searched only once."""
        if (known := _is_built.get(self.name)) is not None:
            return known
        with delaying_forks(), suppress(DetopsError):  # a faulty bundle is reported by the call that needs it
            known = find_bundle(self.name) is not None
        return _is_built.setdefault(self.name, bool(known))

    def run(self, sizes: tuple[int, ...], arguments: tuple[Any, ...], most_parts: int = 1) -> int:
        """The arguments are those of the kernel's plan, without the scratch, and as for one thread."""
        function = self._functions.get(sizes) or self._functions.keep(sizes, _function(self, sizes))
        if most_parts > 1 and (parts := min(most_parts, get_threads())) > 1:
            return self._run_shared(function, arguments, parts)
        result = function(*arguments + (_thread.scratch,))  # noqa: RUF005, which would copy them twice
        return result if result >= 0 else function(*arguments, _kept(_new_scratch(-result)))

    def _run_shared(self, function: Callable[..., int], arguments: tuple[Any, ...], parts: int) -> int:
        first_output = len(arguments) - len(KERNELS[self.name].plan.outputs)
        before, outputs = arguments[: first_output - len(SPLIT)], arguments[first_output:]
        scratch, _thread.scratch = _thread.scratch, _NO_SCRATCH  # between the parts, a signal handler may make a call

        def run_part(part: int) -> int:
            return function(*before, part, parts, *outputs, scratch)

        if (words := -run_parts(run_part, parts)) > MAX_ELEMENTS:  # one thread may need less
            return function(*arguments, _kept(_new_scratch(-function(*arguments, _NO_SCRATCH))))
        if words > 0:
            scratch = _new_scratch(words)
            run_parts(run_part, parts)
        result = run_part(parts)
        _kept(scratch)
        return result


def _new_scratch(words: int) -> Any:
    return prepared(np.empty(check_scratch(words), "int64"))


def _kept(scratch: Any) -> Any:
    if scratch.shape[0] <= KEPT_SCRATCH_WORDS:
        _thread.scratch = scratch
    return scratch
