"""RoI align, as Paddle, ONNX and torchvision share it."""

import numpy as np

F = np.float32


def _taps(start, extent, bins, samples, size):
    """Pixels and weights along one axis, both [bins, 2 * samples]. A sample outside the map has no weight."""
    step = extent / F(bins)
    at = start + np.arange(bins, dtype=F)[:, None] * step + (np.arange(samples, dtype=F) + F(0.5)) * step / F(samples)
    inside, at = (at >= -1) & (at <= size), at.clip(0, size - 1)
    low = np.floor(at)
    pixels = np.hstack([low, np.minimum(low + 1, size - 1)]).astype(int)
    return pixels, np.hstack([(1 - (at - low)) * inside, (at - low) * inside])


def _pool(features, roi, bins, spatial_scale, sampling_ratio, aligned, mode):
    start, end = (roi * F(spatial_scale) - F(0.5 if aligned else 0)).reshape(2, 2)[:, ::-1]
    extent = end - start if aligned else np.maximum(end - start, 1)
    samples = np.full(2, sampling_ratio) if sampling_ratio > 0 else np.ceil(extent / F(bins))
    if not np.isfinite(roi).all():
        return np.nan
    if samples.min() <= 0:
        return 0
    (y, y_weights), (x, x_weights) = map(_taps, start, extent, bins, samples.astype(int), features.shape[1:])
    terms = features[:, y[:, :, None, None], x] * (y_weights[:, :, None, None] * x_weights)
    return terms.max((2, 4)) if mode == "max" else terms.sum((2, 4), np.float64) / samples.prod()


@np.errstate(all="ignore")
def roi_align(features, rois, images, output_size, spatial_scale, sampling_ratio, aligned, mode="avg"):
    bins = np.broadcast_to(output_size, 2)
    pooled = np.zeros((len(rois), features.shape[1], *bins), features.dtype)
    for row, (roi, image) in enumerate(zip(rois.astype(F), images, strict=True)):
        pooled[row] = _pool(features[image].astype(F), roi, bins, spatial_scale, sampling_ratio, aligned, mode)
    return pooled
