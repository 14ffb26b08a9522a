"""Every variant against its reference, in guarded memory, until a million kernel calls are made: `make long-run`.

A crash or a hang prints a traceback. The case that caused it is then in build/long-run/, in that worker's file.
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import count

import numpy as np
from cases import CHECKS
from cases.draw import Sized
from support.backends import CPU_TARGETS, ROOT, VARIANTS, bundle
from support.fenced import fenced_function
from support.stress import Stress, around

from tvm_detops.compiler.logs import Logs
from tvm_detops.runtime.calls import executed_by
from tvm_detops.runtime.targets import load_target

FOLDER = ROOT / "build" / "long-run"
LONG, CLASSES = around(2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024), around(2, 4, 8, 16, 32, 64, 128)
HANG_SECONDS = 120


@cache
def fenced(variant_name):
    variant, target = next(one for one in VARIANTS if one.name == variant_name), load_target(CPU_TARGETS[-1])
    (folder := FOLDER / str(os.getpid())).mkdir(exist_ok=True)
    return fenced_function(variant, target, Logs(target, [ROOT / "tuning_logs"]).setting(variant).knobs, folder)


def generators(first_seed):
    """Each boundary once, and then as many again with calls of any size between them."""
    for seed in count(first_seed):
        for size, of_classes in (*((size, False) for size in LONG), *((size, True) for size in CLASSES)):
            yield f"Sized({seed}, {size}, {of_classes})", Sized(seed, size, of_classes)
            yield f"default_rng({[seed, size, int(of_classes)]})", np.random.default_rng([seed, size, int(of_classes)])


def run(variant, calls, seed):
    def more_functions(kernel, sizes):
        fits = kernel == variant.kernel and variant.accepts(sizes)
        return [(f"fenced {variant.name}", fenced(variant.name))] if fits else []

    stress, totals = Stress(seed, more_functions=more_functions), Counter()
    faulthandler.enable()
    for case, rng in generators(seed):
        if stress.calls.total() >= calls:
            break
        (FOLDER / f"{os.getpid()}.txt").write_text(f"{variant.name}: {case}\n")
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            with executed_by(stress.run):
                CHECKS[variant.kernel](rng, variant.shapes)
        except AssertionError as error:
            print(f"FAILED {variant.name}, {case}: {error}", flush=True)
            totals["failures"] += 1
        totals["cases"] += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{variant.name}: {stress.calls.total():,} calls", flush=True)
    return totals + stress.calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="variants whose names hold this")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    variants = [variant for variant in VARIANTS if options.only in variant.name]
    if not variants:
        parser.error(f"no variant's name holds {options.only!r}")
    weights = [1 if variant.fixed else 20 for variant in variants]  # those of one size are large, and so slow
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(bundle, CPU_TARGETS))
        shares = [options.calls * weight / sum(weights) for weight in weights]
        totals = sum(pool.map(run, variants, shares, [options.seed] * len(variants)), Counter())
    print(
        f"{totals['reference'] + totals['wild']:,} kernel calls on {', '.join(CPU_TARGETS)}: {totals['reference']:,} "
        f"for {totals['cases']:,} cases with a reference, {totals['wild']:,} on wild values; "
        f"{totals['failures']} failed"
    )
    return bool(totals["failures"])


if __name__ == "__main__":
    sys.exit(main())
