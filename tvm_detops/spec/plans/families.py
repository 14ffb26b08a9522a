"""The families of detectors that need kernels of their own. Any number of pipeline classes may share one."""

from collections.abc import Mapping
from typing import NamedTuple

from tvm_detops.spec.plans import heads
from tvm_detops.spec.plans.detection import CORNERS, Column, DetectionPlan, Greedy, Soft, Suppression, Table
from tvm_detops.spec.plans.heads import HeadCoding, HeadScoring, HeadsPlan
from tvm_detops.spec.signature import Storage

STORAGES: tuple[Storage, ...] = ("float32", "float16", "q8")
_COLUMNS = (
    Column("kept_boxes", CORNERS),
    Column("kept_scores", "score"),
    Column("kept_classes", "label", "int64"),
    Column("kept_indices", "anchor", "int64"),
)


class Family(NamedTuple):
    """It has a kernel for each of its suppressions in each of `STORAGES`. A suppression holds its overlap."""

    name: str
    scoring: HeadScoring
    coding: HeadCoding
    suppressions: Mapping[str, Suppression] = {"pipeline": Greedy(), "pipeline_soft": Soft()}  # by part of the name
    table: Table = Table(_COLUMNS, packed=False, maps_to_picture=True, has_extras=True)
    last_settings: tuple[str, ...] = ()  # where stored bundles do not have the coding's first and then the scoring's

    @property
    def stems(self) -> dict[str, Suppression]:
        """By the name of its kernels, less their storage."""
        return {f"{self.name}_{kind}": suppression for kind, suppression in self.suppressions.items()}

    def plan(self, suppression: Suppression, storage: Storage) -> DetectionPlan:
        return DetectionPlan(HeadsPlan(self.scoring, self.coding, storage, self.last_settings), suppression, self.table)


YOLO = Family(
    "yolo",
    HeadScoring("sigmoid", objectness="always"),
    heads.CellOffsets(),
    last_settings=("box_sigmoid", "squares_sides", "objectness_is_score"),
)
DECODED = Family(
    "decoded", HeadScoring("none", objectness="optional"), heads.DecodedBoxes(), last_settings=("box_format",)
)
DFL = Family("dfl", HeadScoring("sigmoid"), heads.SideDistances())
SSD = Family(
    "ssd",
    HeadScoring("softmax", has_background=True),
    heads.PriorDeltas(),
    last_settings=("y_first", "priors_y_first", "priors_are_corners", "linear_sides", "class_wins_ties"),
)
FAMILIES = (YOLO, DECODED, DFL, SSD)
