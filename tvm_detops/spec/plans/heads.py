"""A detector's heads as a source. Their number, sizes and layout are all run-time arguments.

The tensors come flat, and unused slots hold any one value. Their anchors form *runs*, in each of which the values
lie at even steps. A run's entry in `runs` has a row (first anchor, anchors, anchors in a row of the grid), and then for
each of `ROLES` a row (tensor, first value, and the steps between images, between anchors and between channels).
"""

from typing import Literal

from tvm_detops.spec.signature import STORED_DTYPES, Part, Signature, Storage, Tensor, floats, integers, stored

Family = Literal["yolo", "decoded", "dfl", "ssd"]

MAX_TENSORS = 12
ROLES = ("classes", "boxes", "objectness", "iou", "extras")
GEOMETRY = ("anchor_width", "anchor_height", "stride", "scale_x_y")  # a run's row in `geometry`
ACTIVATIONS = ("none", "sigmoid", "softmax")  # a kernel takes the position in this list

_GRID = (Tensor("geometry", "float32", ("runs", len(GEOMETRY))), *floats("point_gain", "point_shift"))
_FAMILY_SETTINGS = {
    "yolo": (*_GRID, *floats("iou_factor"), *integers("box_sigmoid", "squares_sides", "objectness_is_score")),
    "dfl": (*_GRID, *integers("bins")),
    "decoded": (*floats("unit_x", "unit_y"), *integers("has_objectness", "box_format")),
    "ssd": (
        *floats("unit_x", "unit_y", "variance_x", "variance_y", "variance_w", "variance_h"),
        *integers("first_column", "first_label", "y_first", "priors_y_first", "priors_are_corners", "linear_sides"),
        *integers("class_wins_ties"),
    ),
}


class HeadsPlan(Part, frozen=True):
    """`quantisation` has each tensor's scale, zero point and sign bit, and `allowed` a 0 or 1 for each class column."""

    family: Family
    storage: Storage

    @property
    def inputs(self) -> Signature:
        tensors = (
            Tensor(f"tensor{slot}", STORED_DTYPES[self.storage], (f"length{slot}",)) for slot in range(MAX_TENSORS)
        )
        return (*tensors, *stored("priors", "float32_or_q8", "prior_count", 4) * (self.family == "ssd"))

    @property
    def settings(self) -> Signature:
        return (
            *[Tensor("quantisation", "float32", (MAX_TENSORS, 3))] * (self.storage == "q8"),
            Tensor("runs", "int32", ("runs", 1 + len(ROLES), 5)),
            Tensor("allowed", "int32", ("allowed",)),
            *integers("anchors", "classes", "channels_first", "activation", "multi_label", "class_agnostic"),
            *_FAMILY_SETTINGS[self.family],
        )
