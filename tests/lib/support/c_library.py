"""libdetops.so, called through ctypes."""

import ctypes
import re
from ctypes import byref, c_char_p, c_double, c_float, c_int32, c_int64, c_size_t, c_void_p

import numpy as np

from support.guarded import GUARDS, declared_arguments, dirty_array
from tvm_detops.spec.plans.sources import BOX_FORMATS
from tvm_detops.spec.signature import Tensor

NULL, SIZE, ARGUMENT, SCRATCH, ALIGNMENT, CPU, NOT_BUILT, INTERNAL = range(-1, -9, -1)
SCALARS = {"int32_t": c_int32, "float": c_float, "double": c_double}


class Library:
    """Its structs are read from the header, so that a header which disagrees with the library fails."""

    def __init__(self, folder):
        self.folder, self.header = folder, (folder / "detops.h").read_text()
        self._loaded, self._structs = ctypes.CDLL(str(folder / "libdetops.so")), {}

    def struct(self, name):
        return self._structs.get(name) or self._structs.setdefault(name, self._read_struct(name))

    def _read_struct(self, name):
        body = re.search(rf"typedef struct {name} {{(.*?)}} {name};", self.header, re.DOTALL)[1]
        declared = re.findall(r"(\w+\*?) ([\w, ]+);", re.sub(r"/\*.*?\*/|const ", "", body))
        fields = [(one, SCALARS.get(kind, c_void_p)) for kind, names in declared for one in names.split(", ")]
        return type(name, (ctypes.Structure,), {"_fields_": fields})

    def call(self, name, *arguments, returns=c_int64):
        function = self._loaded[name]
        function.restype = returns
        return function(*(c_void_p(one.ctypes.data) if isinstance(one, np.ndarray) else one for one in arguments))

    def args(self, kernel, **values):
        args = self.struct(f"detops_kernel_{kernel}_args")()
        args.held = values
        for name, value in values.items():
            assert hasattr(args, name), name
            setattr(args, name, value.ctypes.data if isinstance(value, np.ndarray) else value)
        return args

    def scratch(self, kernel, args):
        return self.call(f"detops_kernel_{kernel}_scratch", byref(args))

    def variant(self, kernel, args):
        return self.call(f"detops_kernel_{kernel}_variant", byref(args), returns=c_char_p).decode()

    def run(self, kernel, args, scratch=None):
        scratch = dirty_array(max(self.scratch(kernel, args), 0), np.uint8) if scratch is None else scratch
        return self.call(f"detops_kernel_{kernel}", byref(args), scratch, c_size_t(scratch.nbytes))

    def nms(self, boxes, scores, classes=None, **options):
        given = self.call("detops_nms_defaults", returns=self.struct("detops_nms_options"))
        for name, value in options.items():
            setattr(given, name, BOX_FORMATS.index(value) if isinstance(value, str) else value)
        given.has_score_threshold = "score_threshold" in options
        scratch = dirty_array(max(self.call("detops_nms_scratch", 300, byref(given)), 0), np.uint8)
        kept = dirty_array(max(min(len(boxes), given.max_detections), 0), np.int64)
        arguments = boxes, scores, classes, len(boxes), byref(given), kept, scratch, c_size_t(scratch.size)
        count = self.call("detops_nms", *arguments)
        return kept[:count].tolist() if count >= 0 else count


def struct_members(kernel, arguments):
    """By name, from the arguments that Python passes to the kernel."""
    values = {}
    for one, value in zip(declared_arguments(kernel), arguments, strict=True):
        if isinstance(one, Tensor):
            value = value if isinstance(value, np.ndarray) else np.from_dlpack(value)
            values |= {f"n_{n}": size for n, size in zip(one.shape, value.shape, strict=True) if isinstance(n, str)}
        values[one.name] = value
    return values


def guarded_members(kernel, values, guard=GUARDS[0]):
    """Each tensor touches an unreadable page, and is cut or repeated to the shape that the sizes give it."""
    tensors = {}
    for one in declared_arguments(kernel):
        if isinstance(one, Tensor):
            shape = [values[f"n_{n}"] if isinstance(n, str) else n for n in one.shape]
            tensors[one.name] = dirty_array(shape, one.dtype, guard)
            if not one.is_output:
                tensors[one.name][...] = np.resize(values[one.name], shape)
    return values | tensors
