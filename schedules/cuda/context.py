"""What the launches of one detection plan share."""

from functools import partial

from tvm_detops.kernels.function import Frame
from tvm_detops.kernels.ir import Expr, cast, let
from tvm_detops.kernels.overlaps import GroupedBox, open_overlap
from tvm_detops.kernels.real import Real
from tvm_detops.kernels.sources import open_source
from tvm_detops.kernels.table import Table
from tvm_detops.kernels.ties import TieOrder
from tvm_detops.schedules.cuda.lists import CandidateSoA, PerImage, PerImageSoA, key_of, number_of, pack
from tvm_detops.schedules.cuda.threads import Block
from tvm_detops.schedules.spaces import Knobs
from tvm_detops.spec.plans.detection import DetectionPlan


class Context:
    def __init__(self, plan: DetectionPlan, knobs: Knobs, frame: Frame) -> None:
        self.plan, self.knobs, self.frame, self.scalars = plan, knobs, frame, frame.scalars
        self.scores, self.boxes = source = open_source(plan.source, frame)
        self.table, self.images = Table(plan.table, frame, source), self.scores.images
        self.limit, self.overlap = self.table.limit, open_overlap(plan, frame.scalars)
        self.ties = TieOrder(self.scores)
        groups = [self.scores.group_dtype] if self.scores.group_dtype else []
        self._soa_dtypes = ["int64", *[frame.precision] * self.overlap.width, *groups]
        self.found = self.lists("int64", self.scores.capacity)  # in any order
        self.found_counts, self.kept_counts = (frame.scratch("int32", self.images) for _ in range(2))

    def lists(self, dtype: str, each: Expr) -> PerImage:
        """An image has at most `each` entries, and at most one for each of its candidates."""
        return PerImage(self.frame, dtype, self.scores.room_for(each), partial(self.scores.room_before, each))

    def candidate_lists(self, each: Expr) -> PerImageSoA:
        return PerImageSoA(self.overlap, [self.lists(dtype, each) for dtype in self._soa_dtypes])

    def shared_candidates(self, block: Block, size: int) -> CandidateSoA:
        return CandidateSoA.over(self.overlap, [block.shared(dtype, size) for dtype in self._soa_dtypes])

    def per_class(self, dtype: str) -> PerImage:
        """An entry for each class."""
        classes = cast(self.scores.classes, "int64")
        return PerImage(self.frame, dtype, classes * self.images, lambda image: classes * image)

    def plain_code(self, found_code: Expr) -> Expr:
        """In `found`, a candidate's place among ties stands for its number."""
        if self.ties.is_active is None:
            return let(found_code)
        number = self.ties.number(number_of(found_code))
        return pack(key_of(found_code), number)

    def decode(self, image: Expr, code: Expr) -> GroupedBox:
        number = number_of(code)
        box = self.boxes.decode(image, [Real(value) for value in self.boxes.fetch(image, number)])
        return GroupedBox(box, let(self.scores.group(number)) if self.scores.group_dtype else None)
