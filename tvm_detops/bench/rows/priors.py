"""Rows of the prior generators. The shape does not change between calls, so ours come from the cache."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tvm_detops.bench.compare import as_arrays
from tvm_detops.bench.measure import Benchmark
from tvm_detops.bench.peers import openvino, paddle
from tvm_detops.bench.rows.shared import Peers, answered_as, dense_benchmark
from tvm_detops.workloads import priors as calls
from tvm_detops.workloads.request import Request

SSD_LAYER = 38, (2.0, 3.0)  # 38 x 38 x 6


def in_caffes_order(make: Callable[..., Request], shape: tuple[int, ...]) -> Benchmark:
    peers: Peers = {
        "OpenVINO": partial(openvino.prior_box, calls.caffe_prior_box(*SSD_LAYER)),
        "Paddle": partial(paddle.same_call, calls.paddle_prior_box(*SSD_LAYER).but(min_max_aspect_ratios_order=True)),
    }
    return dense_benchmark(make(*SSD_LAYER), answered_as(lambda outputs: np.reshape(as_arrays(outputs), shape), peers))


def anchor_generator() -> Benchmark:
    call = calls.anchor_generator(50, (32.0, 64.0, 128.0, 256.0, 512.0))
    return dense_benchmark(call, {"Paddle": partial(paddle.anchor_generator, call)})
