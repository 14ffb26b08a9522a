"""No variant strays from its memory, at any size and on any values. `long_run.py` does the same for much longer."""

import signal

import pytest
from cases import CHECKS
from cases.draw import Sized
from support.backends import COVERING, CPU_TARGETS, VARIANTS, bundle
from support.covering import slow
from support.guarded import GUARDS
from support.stress import Stress, around


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_sizes_around_each_lane_and_block(variant, execute_by):
    stress = Stress(0, GUARDS[:2])
    execute_by(stress.run)
    long, classes = ([1], []) if variant.fixed else (around(2, 4, 8, 16, 32, 64, 128, 256), around(8, 16, 32, 64))
    sized = [*(Sized(0, size) for size in long), *(Sized(0, size, of_classes=True) for size in classes)]
    if variant not in COVERING and not variant.fixed:  # neighbours share their stages, and take turns
        sized = sized[VARIANTS.index(variant) % 2 :: 2]
    for rng in sized:
        CHECKS[variant.kernel](rng, variant.shapes)
    assert variant.name in stress.variants


@pytest.mark.parametrize(
    ("tensor", "shift"), [slow("scores", 0), ("scores", 1), slow("boxes", -1), slow("kept", 1), ("scratch", 1)]
)
def test_a_planted_off_by_one_is_caught(tensor, shift, script):
    assert script("safety.planted", tensor, shift, status=-signal.SIGSEGV if shift else 0) == "built\n"


@pytest.mark.slow
def test_memory_is_flat_over_calls_of_many_shapes(script, monkeypatch):
    monkeypatch.setenv("DETOPS_BUNDLE", str(bundle(CPU_TARGETS[-1])))
    assert script("safety.soak", 60_000).endswith("flat\n")
