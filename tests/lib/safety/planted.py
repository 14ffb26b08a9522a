"""Runs NMS in guarded memory with an off-by-one planted in it: `planted.py TENSOR SHIFT`.

Wrong answers are let through, so that only a guard page can end the run early.
"""

import sys
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from cases import CHECKS
from cases.draw import Sized
from support.fenced import fenced_function
from support.guarded import GUARDS, call_guarded

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Array, cast
from tvm_detops.runtime.calls import executed_by
from tvm_detops.runtime.targets import host_target
from tvm_detops.schedules.spaces import default_knobs, search_space
from tvm_detops.spec.registry import KERNELS

KERNEL = "nms_classes"


def run_guarded(function, guard, step, arguments):
    return call_guarded(KERNEL, function, arguments, guard=guard)[0]


def main(tensor, shift):
    usual_init, variant, target = Frame.__init__, KERNELS[KERNEL].variants[0], host_target()

    def shifted_init(frame, *arguments):
        usual_init(frame, *arguments)
        array = frame.arrays[tensor]
        address = cast(cast(array.address, "int64") + shift * np.dtype(array.dtype).itemsize, "uint64")
        frame.arrays[tensor] = Array.at_address(address, array.dtype, array.shape)

    if tensor != "scratch":
        Frame.__init__ = shifted_init
    knobs = default_knobs(search_space(variant, target))
    function = fenced_function(variant, target, knobs, Path(), shift if tensor == "scratch" else 0)
    print("built", flush=True)
    for guard in GUARDS[:2]:
        for seed, size in product(range(5), range(1, 34)):
            with suppress(AssertionError), executed_by(partial(run_guarded, function, guard)):
                CHECKS[KERNEL](Sized(seed, size), {})


main(sys.argv[1], int(sys.argv[2]))
