"""The GPUs that tests run on, each through one array library, and a way to send any test's calls there."""

import os
import shutil
import sys
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass, replace
from importlib import import_module, util

import numpy as np
import pytest

import tvm_detops as detops
from support import cuda_emulator
from support.covering import covering, skip_unless_built_with
from tvm_detops.compiler.build import build_order
from tvm_detops.ops._priors import PriorOperator, height_and_width
from tvm_detops.runtime import first_use, host
from tvm_detops.spec.registry import all_variants

FRAMEWORKS = ("caffe", "mnn", "nnapi", "onnx", "paddle", "tflite", "torchvision")
# The first are those that most tests call.
COVERING = covering(all_variants(for_gpu=True), first=("nms", "nms_float64", "decoded_pipeline_float32"))


def _real_libraries():
    with suppress(detops.DetopsError):
        return [name for name in ("torch", "cupy") if host.query_device() and util.find_spec(name)]
    return []


# TEST_GPUS may also name "torch", "cupy", and "emulated-torch", which needs torch.
GPUS = [
    name
    for wanted in os.environ.get("TEST_GPUS", "emulated emulated-backwards real").split()
    for name in (_real_libraries() if wanted == "real" else [wanted])
]
ONE_ORDER = [name for name in GPUS if name != "emulated-backwards"]


class Cupy:
    def __init__(self):
        self.library = import_module("cupy")
        self.kind = self.library.ndarray

    def send(self, array):
        return self.library.asarray(np.asarray(array, order="C"))

    def fetch(self, tensor):
        return tensor.get()

    def holds(self, value):
        return isinstance(value, self.kind)

    def synchronize(self):
        self.library.cuda.Device().synchronize()

    def new_stream(self):
        return self.library.cuda.Stream(non_blocking=True)

    def capture(self, call):
        """The call's result, and a function that computes it again."""
        self.synchronize()
        pool = self.library.cuda.MemoryPool()
        with self.new_stream() as stream, self.library.cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            try:
                result = call()
            finally:
                graph = stream.end_capture()
        return result, lambda: (pool, self.synchronize(), graph.launch(), self.synchronize())


class Torch:
    def __init__(self):
        self.library = import_module("torch")

    def send(self, array):
        return self.library.from_numpy(np.array(array, order="C")).to("cuda")

    def fetch(self, tensor):
        return tensor.cpu().numpy()

    def holds(self, value):
        return isinstance(value, self.library.Tensor) and value.is_cuda

    def synchronize(self):
        self.library.cuda.synchronize()

    @contextmanager
    def new_stream(self):
        with self.library.cuda.stream(self.library.cuda.Stream()):
            yield

    def capture(self, call):
        with self.library.cuda.graph(graph := self.library.cuda.CUDAGraph()):
            result = call()
        return result, lambda: (graph.replay(), self.synchronize())


def _build_here(order):
    """Which spares each kernel an import of TVM."""
    if order.device:
        skip_unless_built_with(COVERING, order.kernel)
    build_order(order)


def open_gpu(name, monkeypatch):
    if not name.startswith("emulated"):
        return {"torch": Torch, "cupy": Cupy}[name]()
    if not shutil.which("c++"):
        pytest.skip("the CUDA emulator needs a C++ compiler")
    for variable, value in cuda_emulator.environment().items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(host, "DRIVER", cuda_emulator.folder() / host.DRIVER)
    monkeypatch.setattr(first_use, "build_in_child", _build_here)
    if name == "emulated-backwards":
        monkeypatch.setenv("EMULATE_BACKWARDS", "1")
    if name == "emulated-torch":
        import_module("support.cuda_emulator.torch_cuda").install(monkeypatch.setattr)
        return Torch()
    monkeypatch.setitem(sys.modules, "cupy", import_module("support.cuda_emulator.cupy"))
    return Cupy()


def mapped(value, is_leaf, function):
    """A call's arguments or results, with each tensor replaced."""
    if is_leaf(value):
        return function(value)
    if isinstance(value, dict):
        return {name: mapped(one, is_leaf, function) for name, one in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(one, is_leaf, function) for one in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_dataclass(value) and not isinstance(value, detops.Geometry):
        return replace(
            value, **{one.name: mapped(getattr(value, one.name), is_leaf, function) for one in fields(value)}
        )
    return value


def is_numpy(value):
    return isinstance(value, np.ndarray)


def sent(gpu, value):
    return mapped(value, is_numpy, gpu.send)


def fetched(gpu, value):
    mapped(value, is_numpy, lambda _: pytest.fail("a result is on the host"))
    return mapped(value, gpu.holds, gpu.fetch)


def run_calls_on(gpu, monkeypatch):
    """Every operator and pipeline now gets its tensors on the GPU, and its results come back as NumPy arrays."""
    modules = [detops, *(import_module(f"tvm_detops.ops.{name}") for name in FRAMEWORKS)]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    calls = {kind: kind.__call__ for kind in public if isinstance(kind, type) and "__call__" in dir(kind)}
    depth = []

    def moved(call):
        def run(operator, *tensors, **named):
            if depth:
                return call(operator, *tensors, **named)
            if tensors and isinstance(operator, PriorOperator):
                dtype = getattr(tensors[0], "dtype", np.float32)
                tensors = np.empty((1, 1, *height_and_width(tensors[0], "input")), dtype), *tensors[1:]
            elif tensors and isinstance(tensors[0], list):
                tensors = np.array(tensors[0]), *tensors[1:]
            there = sent(gpu, (tensors, named))
            depth.append(operator)
            try:
                results = fetched(gpu, call(operator, *there[0], **there[1]))
            finally:
                depth.pop()
            assert as_bytes(fetched(gpu, there)) == as_bytes((tensors, named)), "an input was written to"
            return results

        return run

    for kind, call in calls.items():
        monkeypatch.setattr(kind, "__call__", moved(call))


def as_bytes(value):
    found = []
    mapped(value, is_numpy, lambda array: found.append(array.tobytes()) or array)
    return found
