"""One call of an operator, which both the package and the reference can answer."""

from dataclasses import dataclass, replace
from importlib import import_module

from references.storage import Quantized

import tvm_detops as detops


def public(tensor):
    return detops.Quantized(tensor.data, tensor.scale, tensor.zero_point) if isinstance(tensor, Quantized) else tensor


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


@dataclass(frozen=True)
class Case:
    operator: str  # such as "nnapi.generate_proposals"
    tensors: tuple
    attributes: dict
    comparisons: tuple  # one assertion per output

    def lookup(self, package, spell=str):
        framework, name = self.operator.split(".")
        return getattr(import_module(f"{package}.{framework}"), spell(name))

    def changed(self, **attributes):
        return replace(self, attributes=self.attributes | attributes)

    def expected(self):
        return self.lookup("references")(*self.tensors, **self.attributes)

    def actual(self):
        return self.lookup("tvm_detops.ops")(*map(public, self.tensors), **self.attributes)

    def compare(self, actual, expected):
        for compare, *pair in zip(self.comparisons, as_tuple(actual), as_tuple(expected), strict=True):
            compare(*pair)

    def check(self):
        self.compare(self.actual(), self.expected())
