"""Operators, in a module for each framework. Each gives that framework's own answers."""

from tvm_detops.ops import paddle

__all__ = ["paddle"]
