"""Loading tensors as float32, and storing results as they came."""

from dataclasses import dataclass

import numpy as np

F = np.float32


@dataclass
class Quantized:
    data: np.ndarray
    scale: float
    zero_point: int


def load(tensor):
    if isinstance(tensor, Quantized):
        return (tensor.data.astype(F) - F(tensor.zero_point)) * F(tensor.scale)
    return np.asarray(tensor, F)


def round_half_away(values):
    values = np.asarray(values, np.float64)
    return np.trunc(values + np.copysign(0.5, values))


@np.errstate(all="ignore")
def quantize(values, dtype, scale, zero_point):
    steps = np.nan_to_num(round_half_away(np.asarray(values, F) / F(scale) + F(zero_point)))
    return Quantized(steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype), scale, zero_point)


def store(values, like):
    if isinstance(like, Quantized):
        return quantize(values, like.data.dtype, like.scale, like.zero_point)
    return values.astype(like.dtype)


def as_attributes(tensor, *values):
    """Real attributes as the signature of this tensor holds them."""
    is_half = not isinstance(tensor, Quantized) and tensor.dtype == np.float16
    return [F(np.float16(value) if is_half else value) for value in values]
