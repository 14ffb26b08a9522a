"""Operators, in a module for each framework. Each gives that framework's own answers."""

from typing import TYPE_CHECKING

from tvm_detops.runtime.lazy import lazy_names

if TYPE_CHECKING:
    from tvm_detops.ops import caffe, mnn, nnapi, onnx, paddle, tflite, torchvision

__all__ = ["caffe", "mnn", "nnapi", "onnx", "paddle", "tflite", "torchvision"]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__, dict.fromkeys(__all__, ()))
