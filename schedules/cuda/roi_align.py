"""roi_align on a GPU. A thread takes one bin of a few channels, which share the arithmetic of its samples."""

import math

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import loop, when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, choose, divide, let
from tvm_detops.kernels.real import Real, larger, where
from tvm_detops.kernels.sampling import box_axes, with_sample
from tvm_detops.kernels.storage import open_stored
from tvm_detops.schedules.cuda.threads import blocks_for, launch
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.dense import RoiAlignPlan


def roi_align(plan: RoiAlignPlan, knobs: Knobs, frame: Frame) -> None:
    """A box whose image is not in the batch gives NaN."""
    images, channels, height, width = frame.arrays["features"].shape
    bins, is_max = frame.size("bin_rows") * frame.size("bin_columns"), plan.pooling == "max"
    each, threads = knobs["channels_each"], knobs["threads"]
    features = open_stored(frame, "features", plan.storage).reshaped(images, channels, height * width)
    pooled = open_stored(frame, "pooled", plan.storage).reshaped(1, channels, bins)
    work = frame.size("boxes") * blocks_for(channels, each) * bins
    with launch(1, blocks_for(work, threads), threads) as block, when(block.image_group.rank < work):
        rest, place = divide(block.image_group.rank, bins)
        box, group = divide(rest, blocks_for(channels, each))
        bin_row, bin_column = divide(place, frame.size("bin_columns"))
        image, (down, across) = let(frame.arrays["image_of"][box]), box_axes(frame, plan.storage, box)
        is_defined = down.is_defined & across.is_defined & (image >= 0) & (image < images)
        rows, columns = (let(choose(is_defined, axis.samples, 0)) for axis in (down, across))
        if_no_samples, inside = where(is_defined, 0.0, math.nan), Cell(0)
        own = [let(T.min(group * each + offset, channels - 1)) for offset in range(each)]
        totals = [Cell(-math.inf if is_max else if_no_samples.expr) for _ in own]
        (top, row_steps), (left, column_steps) = down.steps(bin_row, rows), across.steps(bin_column, columns)
        with loop(row_steps) as row:
            y = down.sample(bin_row, top + row)
            with (
                loop(column_steps) as column,
                when((x := across.sample(bin_column, left + column)).is_inside & y.is_inside),
            ):
                inside.value += 1
                taps = [
                    (let(y.pixels[i] * width + x.pixels[j]), y.weights[i] * x.weights[j])
                    for i in (0, 1)
                    for j in (0, 1)
                ]
                for channel, total in zip(own, totals, strict=True):
                    terms = [weight * features[image, channel, pixel] for pixel, weight in taps]
                    total.value = with_sample(Real(total.value), terms, is_max).expr
        samples = larger(Real(rows) * Real(columns), 1.0)
        for offset, (channel, total) in enumerate(zip(own, totals, strict=True)):
            value = Real(total.value)
            value = (
                where(Real(inside.value) < samples, larger(value, if_no_samples), value) if is_max else value / samples
            )
            with when(group * each + offset < channels):
                pooled.array[box, channel, place] = pooled.encode(value)
