"""Compares a reference with its framework."""

import numpy as np


def assert_agreement(make, seeds=60):
    """`make(rng)` gives a Case, or None for one that the framework cannot answer."""
    compared = 0
    for seed in range(seeds):
        if case := make(np.random.default_rng(seed)):
            try:
                case.compare(case.expected(), case.lookup("frameworks")(*case.tensors, **case.attributes))
            except AssertionError as error:
                error.add_note(f"seed {seed}: {case.operator} with {case.attributes}")
                raise
            compared += 1
    assert compared >= seeds // 4
