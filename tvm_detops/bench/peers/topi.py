"""The NMS of TVM's own operator library, compiled for this CPU and for the input's size."""

import os

import numpy as np

from tvm_detops.bench.measure import Implementation, only_up_to
from tvm_detops.workloads.scenes import Floats


def nms(boxes: Floats, scores: Floats, iou: float) -> Implementation:
    only_up_to(10_000, boxes)
    os.environ["TVM_NUM_THREADS"] = "1"
    os.environ["TVM_BIND_THREADS"] = "0"
    import tvm
    from tvm import te, topi

    count, above = len(boxes), float(np.nextafter(np.float32(iou), np.float32(2)))  # it suppresses on IoU >= t
    feed = np.c_[scores, boxes][None], np.array([count], np.int32), np.arange(count, dtype=np.int32)[None]
    inputs = [te.placeholder(array.shape, array.dtype.name) for array in feed]
    outputs = topi.vision.non_max_suppression(*inputs, -1, above, True, coord_start=1, score_index=0, id_index=-1)
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    function = tvm.compile(te.create_prim_func([*inputs, *outputs]), target=target).jit()["main"]
    results = [tvm.runtime.empty([*map(int, output.shape)], "int32") for output in outputs]
    arguments = [*map(tvm.runtime.tensor, feed), *results]
    return Implementation(lambda: function(*arguments), lambda _: results[0].numpy()[0, : results[1].numpy().item()])
