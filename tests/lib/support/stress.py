"""A back end that repeats each kernel call on every target, variant and guard, and then on wild values.

The caller compares the first answer with the reference, and every other answer must have the first one's bits.
"""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np

from support.backends import CPU_TARGETS, cpu_functions, variants_on
from support.guarded import GUARDS, call_guarded, declared_arguments
from support.inputs import SPECIAL
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import Tensor

EXTREMES = np.float32([*SPECIAL, 1e-45, -1e-40, 3.4e38, -3.4e38, 2**31, -(2**31), 2**24 + 2, 1e10, 65504])
WIDE_EXTREMES = np.r_[EXTREMES, 5e-324, -1e-310, 1e-160, 1e160, 1.7e308, -1.7e308, 2.0**53]


def around(*boundaries):
    return sorted({boundary + step for boundary in boundaries for step in (-1, 0, 1)})


def wild(rng, array):
    """A copy with extreme values, random bits, or its last axis reversed, which flips boxes."""
    noise = np.frombuffer(rng.bytes(array.nbytes), array.dtype).reshape(array.shape)
    if array.dtype in (np.float32, np.float64) and rng.random() < 0.8:
        noise = rng.choice(EXTREMES if array.dtype == np.float32 else WIDE_EXTREMES, array.shape)
    if array.ndim and rng.random() < 0.2:
        array = array[..., ::-1]
    return np.where(rng.random(array.shape) < rng.choice([0, 0.02, 0.3, 1]), noise, array)


@cache
def _targets(kernel):
    return [target for target in CPU_TARGETS if any(variant.kernel == kernel for variant in variants_on(target))]


class Stress:
    def __init__(self, seed, guards=GUARDS, more_functions=lambda kernel, sizes: ()):
        self.calls, self.variants = Counter(), set()
        self._rng, self._guards, self._more_functions = np.random.default_rng(seed), guards, more_functions

    def run(self, step, arguments):
        ways = list(self._ways(step.kernel, step.sizes))
        values = {one for one in KERNELS[step.kernel].plan.inputs if isinstance(one, Tensor) and one.dtype[0] != "i"}
        corrupted = [
            wild(self._rng, value) if declared in values else value
            for declared, value in zip(declared_arguments(step.kernel), arguments, strict=True)
        ]
        self._agree("wild", step.kernel, ways, corrupted)
        return self._agree("reference", step.kernel, ways, arguments)

    def run_as_given(self, step, arguments):
        return self._agree("reference", step.kernel, list(self._ways(step.kernel, step.sizes)), arguments)

    def _ways(self, kernel, sizes):
        """(name, function, parts, guard)."""
        for target, guard in product(_targets(kernel), self._guards):
            for variant, function in cpu_functions(target, kernel).values():
                if variant.accepts(sizes):
                    self.variants.add(variant.name)
                    yield f"{target} {variant.name}", function, self._rng.choice([1, 1, 1, 2, 3]).item(), guard
        for (name, function), guard in product(self._more_functions(kernel, sizes), self._guards):
            yield name, function, 1, guard

    def _agree(self, kind, kernel, ways, arguments):
        first, plan = None, KERNELS[kernel].plan
        named = {one.name: value for one, value in zip(declared_arguments(kernel), arguments, strict=True)}
        is_cut = plan.can_split and hasattr(plan, "table") and plan.table.packed and not named["padded"]
        for name, function, parts, guard in ways:
            result, tensors = call_guarded(kernel, function, arguments, parts, guard)
            outputs = {one.name: tensors[one.name] for one in plan.outputs}
            if is_cut:  # parts leave their own rows behind the result's
                outputs |= {column.name: outputs[column.name][:result] for column in plan.table.columns}
            first = first or (result, outputs, guard)
            where = f"on {kind} values, {name} in {parts} parts with {guard} differs from {ways[0][0]}"
            assert result == first[0], f"{where} in its result"
            for output, values in outputs.items():
                assert _agree(values, guard, first[1][output], first[2]), f"{where} in {output}"
            self.calls[kind] += 1
        return result


def _agree(one, one_guard, other, other_guard):
    """In each element: the same bits, or both NaN, or both never written."""
    if one.tobytes() == other.tobytes():
        return True
    one, other = one.reshape(-1), other.reshape(-1)
    bits = f"u{one.itemsize}"
    reals = "f2" if one.dtype == np.uint16 else one.dtype
    are_nan = np.isnan(one.view(reals)) & np.isnan(other.view(reals))
    dirts = (np.full(one.itemsize, guard.dirt, np.uint8).view(bits) for guard in (one_guard, other_guard))
    are_unwritten = (one.view(bits) == next(dirts)) & (other.view(bits) == next(dirts))
    return ((one.view(bits) == other.view(bits)) | are_nan | are_unwritten).all()
