"""Operators, in a module for each framework. Each gives that framework's own answers."""

from tvm_detops.ops import caffe, mnn, nnapi, onnx, paddle, tflite, torchvision

__all__ = ["caffe", "mnn", "nnapi", "onnx", "paddle", "tflite", "torchvision"]
