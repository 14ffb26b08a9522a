"""Calls of the prior generators, on square feature maps."""

from collections.abc import Sequence

import numpy as np

from tvm_detops.workloads.request import Request
from tvm_detops.workloads.scenes import Floats

VARIANCES = [0.1, 0.1, 0.2, 0.2]


def _feature_and_image(grid: int, image: int = 300) -> list[Floats]:
    return [np.zeros((1, 512, grid, grid), np.float32), np.zeros((1, 3, image, image), np.float32)]


def paddle_prior_box(grid: int, ratios: Sequence[float]) -> Request:
    attributes = {"min_sizes": [30.0], "max_sizes": [60.0], "aspect_ratios": list(ratios), "flip": True}
    return Request("paddle.prior_box", _feature_and_image(grid), attributes)


def caffe_prior_box(grid: int, ratios: Sequence[float]) -> Request:
    attributes = {"min_size": [30.0], "max_size": [60.0], "aspect_ratio": list(ratios), "variance": VARIANCES}
    return Request("caffe.prior_box", _feature_and_image(grid), attributes)


def mnn_prior_box(grid: int, ratios: Sequence[float]) -> Request:
    return paddle_prior_box(grid, ratios)._replace(operator="mnn.prior_box").but(variances=VARIANCES, offset=0.5)


def density_prior_box(grid: int, densities: Sequence[int]) -> Request:
    sizes = [128.0 / density for density in densities]
    attributes = {"densities": list(densities), "fixed_sizes": sizes, "fixed_ratios": [1.0]}
    return Request("paddle.density_prior_box", _feature_and_image(grid, 32 * grid), attributes)


def anchor_generator(grid: int, sizes: Sequence[float]) -> Request:
    shapes = {"anchor_sizes": list(sizes), "aspect_ratios": [0.5, 1.0, 2.0]}
    attributes = shapes | {"variances": VARIANCES, "stride": [16.0, 16.0], "offset": 0.5}
    return Request("paddle.anchor_generator", _feature_and_image(grid)[:1], attributes)
