"""Builds on all cores what the tests would build one kernel at a time, while they wait for each other."""

import os

from support.backends import CPU_TARGETS, bundle
from support.replay import skip_reason

if __name__ == "__main__":
    for target in dict.fromkeys([*CPU_TARGETS, *["aarch64"] * (not skip_reason("aarch64"))]):
        print(f"building the kernels for {target}", flush=True)
        bundle(target, workers=len(os.sched_getaffinity(0)))
