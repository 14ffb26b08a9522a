"""Every variant of the registry against its reference: on each CPU target, and with other knobs and fenced scratch."""

from itertools import cycle

import numpy as np
import pytest
from cases import CHECKS
from cases.draw import Sized
from support.backends import COVERING, CPU_TARGETS, VARIANTS, Guarded
from support.covering import TEST_ALL
from support.fenced import fenced_function
from support.guarded import GUARDS, call_guarded
from support.stress import Stress, around

from tvm_detops.runtime.calls import executed_by
from tvm_detops.runtime.targets import load_target
from tvm_detops.schedules.spaces import search_space


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_variant_equals_its_reference(variant):
    """Each case and its reference are worked out once. Every target runs it, and all must give the same bits."""
    ran = set()
    for seed in range(6 if variant.fixed else 60 if TEST_ALL else 20):
        stress = Stress(seed, [GUARDS[seed % len(GUARDS)]])
        with executed_by(stress.run_as_given):
            CHECKS[variant.kernel](np.random.default_rng(seed), variant.shapes)
        ran |= stress.variants
    assert variant.name in ran


_ends = cycle([[0], [-1]])
KNOB_ENDS = [
    pytest.param(variant, end, id=f"{variant.name}-{'most' if end else 'least'}")
    for variant in COVERING
    if not variant.fixed
    for end in ([0, -1] if TEST_ALL else next(_ends))
]


@pytest.mark.parametrize(("variant", "end"), KNOB_ENDS)
def test_knobs_change_no_answer(variant, end, tmp_path, execute_by):
    target, guards = load_target(CPU_TARGETS[-1]), cycle(GUARDS)
    knobs = {name: knob.options[end] for name, knob in search_space(variant, target).items()}
    function, usual, ran = fenced_function(variant, target, knobs, tmp_path), Guarded(target.name), []

    def run(step, arguments):
        if step.kernel != variant.kernel:
            return usual.run(step, arguments)
        ran.append(step)
        return call_guarded(step.kernel, function, arguments, guard=next(guards))[0]

    execute_by(run)
    sized = (Sized(seed, size) for size in around(4, 8, 16, 32, 64) for seed in (1, 2))  # one for each side's guard
    for rng in (*map(np.random.default_rng, range(100, 120 if TEST_ALL else 110)), *sized):
        CHECKS[variant.kernel](rng, variant.shapes)
    assert ran
