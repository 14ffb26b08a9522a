"""Every variant of the registry against its reference: on each CPU target, and with other knobs and fenced scratch."""

from itertools import cycle

import numpy as np
import pytest
from cases import CHECKS
from cases.draw import Sized
from support.backends import COVERING, CPU_TARGETS, Guarded, variants_on
from support.covering import TEST_ALL
from support.fenced import fenced_function
from support.guarded import GUARDS, call_guarded
from support.stress import around

from tvm_detops.runtime.targets import load_target
from tvm_detops.schedules.spaces import search_space

EACH_ON_EACH = [
    pytest.param(target, variant, id=f"{target}-{variant.name}")
    for target in CPU_TARGETS
    for variant in variants_on(target)
]


@pytest.mark.parametrize(("target", "variant"), EACH_ON_EACH)
def test_variant_equals_its_reference(target, variant, execute_by):
    cpu, ran = Guarded(target), set()
    execute_by(cpu.run)
    for seed in range(6 if variant.fixed else 60 if cpu.target == CPU_TARGETS[-1] else 20):
        CHECKS[variant.kernel](np.random.default_rng(seed), variant.shapes)
        ran.add(cpu.last_variant)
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
    for rng in (*map(np.random.default_rng, range(100, 120)), *sized):
        CHECKS[variant.kernel](rng, variant.shapes)
    assert ran
