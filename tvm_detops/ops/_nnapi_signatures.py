"""NNAPI's signatures: which types and sizes may come together in one call."""

import math

import numpy as np

from tvm_detops.ops import _attributes as check
from tvm_detops.spec.call import Input, Shape

COORDINATE_SCALE = 0.125


def check_leading(tensor: Input, name: str) -> None:
    """The scores or deltas, whose type decides the signature."""
    if tensor.storage == "q16":
        raise TypeError(f"{name} must be quantised to uint8 or int8, not {tensor.dtype}")


def check_same_type(tensor: Input, name: str, leader: Input, leader_name: str) -> None:
    if tensor.dtype != leader.dtype:
        raise TypeError(f"{name} must be {leader.dtype}, as {leader_name} is, not {tensor.dtype}")


def check_coordinates(tensor: Input, name: str, leader: Input, leader_name: str, dtype: str = "uint16") -> None:
    if leader.storage != "q8":
        check_same_type(tensor, name, leader, leader_name)
    elif tensor.dtype != dtype:
        raise TypeError(f"{name} must be a Quantized of {dtype}, since {leader_name} is quantised, not {tensor.dtype}")
    elif (tensor.scale, tensor.zero_point) != (COORDINATE_SCALE, 0):
        raise ValueError(
            f"{name} must have the scale 0.125 and the zero point 0, not {tensor.scale} and {tensor.zero_point}"
        )


def rounded(storage: str, *attributes: float) -> list[float]:
    """In the float16 signature, real attributes are float16 too."""
    with np.errstate(over="ignore"):
        return [float(np.float16(value)) if storage == "float16" else check.as_stored(value) for value in attributes]


def rounded_positive(storage: str, **attributes: float) -> list[float]:
    results = rounded(storage, *attributes.values())
    for (name, value), stored_value in zip(attributes.items(), results, strict=True):
        if not 0 < stored_value < math.inf:
            raise ValueError(f"{name} must be positive and finite in {storage}, the tensors' type, not {value}")
    return results


def refuse_empty(name: str, shape: Shape) -> None:
    if not all(shape):
        raise ValueError(f"{name} must not be empty, but has the sizes {shape}")


def check_classes(scores: Shape) -> None:
    if scores[-1] < 2:
        raise ValueError(f"scores must have a column for the background and at least one more, not the shape {scores}")
