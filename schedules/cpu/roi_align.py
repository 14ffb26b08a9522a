"""roi_align on a CPU.

A block of channels is transposed so that a pixel's channels lie side by side. Each tap of a sample is then a few
vector loads, and a box's bins are transposed back as they are written.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from tvm.script.ir_builder import tirx as T

from tvm_detops.kernels.control import either, loop, repeat_while, vectors, when
from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Cell, Expr, Lanes, cast, choose, let, spread
from tvm_detops.kernels.real import Real, larger, where
from tvm_detops.kernels.sampling import Axis, box_axes, with_sample
from tvm_detops.kernels.storage import open_stored
from tvm_detops.schedules.cpu.candidates import SLACK, Candidates, sort_by_group
from tvm_detops.schedules.cpu.context import CpuSchedule
from tvm_detops.spec.limits import MAX_SAMPLES
from tvm_detops.spec.plans.dense import RoiAlignPlan

FEW_CHANNELS = 4
FEWEST_CHANNELS = 16  # for a thread


class _Taps:
    """The samples of one axis that lie inside the map, bin by bin: two pixel offsets and two weights for each."""

    def __init__(self, frame: Frame, bins: Expr, pixels: Expr) -> None:
        # Where a bin has more than MAX_SAMPLES they are about a pixel apart, though rounding may heap some up.
        samples = frame.scalars["samples"]
        self._room = choose(samples > 0, bins * samples, bins * MAX_SAMPLES + 2 * pixels)
        self.offsets, self.weights = (frame.scratch(dtype, self._room, 2) for dtype in ("int32", "float32"))
        self.bins, self.starts = bins, frame.scratch("int32", bins + 1)

    def fill(self, axis: Axis, samples: Expr, stride: Expr) -> None:
        count = Cell(0)
        with loop(self.bins) as place:
            self.starts[place] = count.value
            first, steps = axis.steps(place, samples)
            with loop(T.min(steps, self._room - count.value)) as step:
                sample, slot = axis.sample(place, first + step), let(count.value)
                for end in range(2):
                    self.offsets[slot, end] = sample.pixels[end] * stride
                    self.weights[slot, end] = sample.weights[end].expr
                count.value = slot + cast(sample.is_inside, "int32")
        self.starts[self.bins] = count.value


class RoiAlign:
    def __init__(self, plan: RoiAlignPlan, schedule: CpuSchedule, frame: Frame) -> None:
        self.plan, self.frame, self.primitives = plan, frame, schedule.primitives
        self.lanes, self.block = schedule.lanes, schedule.knobs["block"]
        self.images, self.channels, self.height, self.width = frame.arrays["features"].shape
        self.rows = _Taps(frame, frame.size("bin_rows"), self.height)
        self.columns = _Taps(frame, frame.size("bin_columns"), self.width)
        self.pixels, self.bins = self.height * self.width, self.rows.bins * self.columns.bins
        self.features = open_stored(frame, "features", plan.storage).reshaped(self.images, self.channels, self.pixels)
        self.pooled = open_stored(frame, "pooled", plan.storage).reshaped(1, self.channels, self.bins)
        # Threads split the channels, and so also the transpose. If there are too few, they split the boxes.
        assert frame.split
        by_channels, boxes = self.channels >= frame.split.parts * FEWEST_CHANNELS, frame.size("boxes")
        shares = zip((*frame.own(self.channels, 8), 0, boxes), (0, self.channels, *frame.own(boxes)), strict=True)
        self.first_channel, self.own_channels, self.first_box, self.own_boxes = (
            let(choose(by_channels, *options)) for options in shares
        )
        self.used = let(T.min(self.own_channels, self.block))
        self.tile = frame.scratch("float32", self.bins, self.block)
        # With few channels, a vector runs on into the next pixels. Those lanes are never written out.
        self.transposed = frame.scratch("float32", self.pixels + self.block, T.min(self.channels, self.block))

    def emit(self) -> None:
        image_of = self.frame.arrays["image_of"]
        boxes, start = Candidates(self.frame, self.frame.size("boxes")), Cell(SLACK)
        with loop(self.own_boxes) as index:
            boxes.append(image_of[self.first_box + index], self.first_box + index)
        sort_by_group(boxes, self.images, lambda numbers: image_of[numbers], self.frame, self.lanes)
        with repeat_while(start.value < boxes.end.value):
            first, image = let(start.value), let(boxes.keys[start.value])
            with repeat_while((start.value < boxes.end.value) & (boxes.keys[start.value] <= image)):
                start.value += 1
            self._align_image(image, let(start.value - first), lambda index: let(boxes.numbers[first + index]))

    def _align_image(self, image: Expr, count: Expr, box_at: Callable[[Expr], Expr]) -> None:
        """Transposing does not pay for a few boxes on a large map, or for a few channels."""
        samples = Real(choose(self.frame.scalars["samples"] > 0, self.frame.scalars["samples"], 2))
        is_dense = Real(count) * Real(self.bins) * samples * samples * 12.0 > Real(self.pixels)
        transposes = let(cast(is_dense & (self.used > FEW_CHANNELS), "int32"))
        pixel_step = let(choose(transposes > 0, self.used, 1))
        with vectors(self.own_channels, self.block) as block:
            # The last block overlaps the one before.
            channel = let(self.first_channel + T.min(block.start, self.own_channels - self.used))
            with when(transposes > 0):
                moved = self._transpose(self.used, self.pixels, lambda row, at: self.features[image, channel + row, at])
                for pixel, at, values in moved:
                    self.transposed[at.at(pixel * self.used)] = values.expr
            with loop(count) as index:
                box = box_at(index)
                down, across = box_axes(self.frame, self.plan.storage, box)
                is_defined = down.is_defined & across.is_defined
                samples_each = [let(choose(is_defined, axis.samples, 0)) for axis in (down, across)]
                self.rows.fill(down, samples_each[0], let(self.width * pixel_step))
                self.columns.fill(across, samples_each[1], pixel_step)
                if_no_samples = where(is_defined, 0.0, math.nan)
                for is_transposed in either(transposes > 0):
                    if is_transposed:
                        output = let((box * self.channels + channel) * self.bins)
                        self._pool_transposed(output, samples_each, if_no_samples)
                    else:
                        self._pool_in_place(image, channel, samples_each, if_no_samples)
                for row, at, values in self._transpose(self.bins, self.used, lambda *index: Real(self.tile[index])):
                    self.pooled.array[box, channel + row, at] = self.pooled.encode(values)

    def _pool_in_place(self, image: Expr, channel: Expr, samples: Sequence[Expr], if_no_samples: Real) -> None:
        """A few channels at a time, which share the arithmetic of the taps."""
        with vectors(self.used, FEW_CHANNELS) as group:
            own = [let(T.min(group.start + offset, self.used - 1)) for offset in range(FEW_CHANNELS)]
            plane = self.features.reshaped(self.pixels)
            planes = [plane.after((image * self.channels + channel + one) * self.pixels) for one in own]
            parts = [Lanes(one, 1) for one in own]
            self._pool(parts, lambda pixel, index: planes[index][pixel], samples, if_no_samples)

    def _pool_transposed(self, output: Expr, samples: Sequence[Expr], if_no_samples: Real) -> None:
        parts = [Lanes(start, self.lanes) for start in range(0, self.block, self.lanes)]
        self._pool(
            parts, lambda pixel, index: Real(self.transposed[parts[index].at(pixel)]), samples, if_no_samples, output
        )

    def _pool(
        self,
        parts: list[Lanes],
        read: Callable[[Expr, int], Real],
        samples: Sequence[Expr],
        if_no_samples: Real,
        output: Expr = None,
    ) -> None:
        """Fills these channels of the tile. A sample outside the map counts as 0.

        Meanwhile it fetches the lines from `output` on, which transposing back would otherwise wait for.
        """
        is_max, count = self.plan.pooling == "max", larger(Real(samples[0]) * Real(samples[1]), 1.0)
        down, across = (let(T.max(one, 1)) for one in samples)
        with loop(self.rows.bins) as bin_row, loop(self.columns.bins) as bin_column:
            place = let(bin_row * self.columns.bins + bin_column)
            if output is not None:
                self.primitives.prefetch(self.pooled.array, Lanes(output, self.block).at(place * self.used))
            first_row, first_column = let(self.rows.starts[bin_row]), let(self.columns.starts[bin_column])
            rows = let(self.rows.starts[bin_row + 1] - first_row)
            columns = let(self.columns.starts[bin_column + 1] - first_column)
            initial = if_no_samples
            if is_max:
                initial = where((rows < down) | (columns < across), if_no_samples, -math.inf)
            totals = [Cell(spread(initial.expr, at.count)) for at in parts]
            with loop(rows) as row, loop(columns) as column:
                taps = self._taps(first_row + row, first_column + column)
                for index, total in enumerate(totals):
                    terms = [weight * read(pixel, index) for pixel, weight in taps]
                    total.value = with_sample(Real(total.value), terms, is_max).expr
            for total, at in zip(totals, parts, strict=True):
                pooled = Real(total.value) if is_max else Real(total.value) / count
                self.tile[place, at] = pooled.expr

    def _taps(self, row: Expr, column: Expr) -> list[tuple[Expr, Real]]:
        taps = []
        for y, x in product(range(2), repeat=2):
            pixel = let(self.rows.offsets[row, y] + self.columns.offsets[column, x])
            taps.append((pixel, Real(self.rows.weights[row, y]) * Real(self.columns.weights[column, x])))
        return taps

    def _transpose(self, rows: Expr, columns: Expr, load: Callable[..., Real]) -> Iterator[tuple[Expr, Lanes, Real]]:
        """Yields a column, rows and their values, from squares of registers. An axis's last two squares overlap."""
        for has_squares in either((rows >= min(self.lanes, 8)) & (columns >= min(self.lanes, 8))):
            side = min(self.lanes, 8) if has_squares else 1
            with vectors(columns, side) as across, vectors(rows, side) as down:
                row, column = let(T.min(down.start, rows - side)), let(T.min(across.start, columns - side))
                square = _transposed([load(row + offset, Lanes(column, side)).expr for offset in range(side)])
                for offset, values in enumerate(square):
                    yield column + offset, Lanes(row, side), Real(values)


def _transposed(square: list[Expr]) -> list[Expr]:
    """Each round exchanges one bit of the row's index with the same bit of the lane's."""
    side = len(square)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        exchanged = []
        for row in range(side):
            picks = [(side if lane & bit else 0) + (lane & ~bit | row & bit) for lane in range(side)]
            exchanged.append(let(T.Shuffle([square[row & ~bit], square[row | bit]], picks)))
        square = exchanged
    return square
