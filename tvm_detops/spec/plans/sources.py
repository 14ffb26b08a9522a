"""Where a detection plan's candidates come from: a layout of scores, and a coding of boxes."""

from typing import Literal, TypeAlias

from tvm_detops.spec.signature import Part, Signature, Storage, Tensor, floats, integers, stored

# A kernel takes a position in these lists.
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
ONNX_BOX_FORMATS = ("opposite_corners", "cxcywh")
CAFFE_CODE_TYPES = ("corner", "center_size", "corner_size")


class OneEach(Part, frozen=True):
    """One image, with a score and, if `labelled`, a class for each box. With `keeps_nan`, NaN is the best score."""

    labelled: bool

    @property
    def inputs(self) -> Signature:
        return (Tensor("scores", "float32", ("boxes",)), *[Tensor("labels", "int64", ("boxes",))] * self.labelled)

    @property
    def settings(self) -> Signature:
        return integers("keeps_nan")


class LastFirst(Part, frozen=True):
    """As `OneEach`, but the later box wins a tie. So the scores, and only they, come in reverse order."""

    @property
    def inputs(self) -> Signature:
        return Tensor("scores", "float32", ("boxes",)), Tensor("labels", "int32", ("boxes",))


class ClassesFirst(Part, frozen=True):
    """A row of scores for each class. `background` is never a candidate; the number of classes stands for none."""

    @property
    def inputs(self) -> Signature:
        return stored("scores", "float32", "images", "classes", "anchors")

    @property
    def settings(self) -> Signature:
        return integers("background")


class ClassesApart(Part, frozen=True):
    """As `ClassesFirst`, but each class of each image is a job of its own, with its own limit."""

    @property
    def inputs(self) -> Signature:
        return stored("scores", "float32", "images", "classes", "anchors")


class ClassesLast(Part, frozen=True):
    """A row of scores for each anchor. Column c is reported as `first_label` + c.

    With `best_only`, an anchor is one candidate, any two may suppress each other, and the background is 0 or none.
    """

    storage: Storage
    best_only: bool = False

    @property
    def inputs(self) -> Signature:
        return stored("scores", self.storage, "images", "anchors", "classes")

    @property
    def settings(self) -> Signature:
        return integers("background", "first_label")


class Ragged(Part, frozen=True):
    """As `ClassesLast`, but an image is a range of rows.

    Either each image has a count of rows, or each row has a number, and each run of equal ones is an image.
    """

    storage: Storage
    by: Literal["rows_each_image", "image_of_row"]

    @property
    def inputs(self) -> Signature:
        ranges = Tensor(self.by, "int32", ("images" if self.by == "rows_each_image" else "all_anchors",))
        return (*stored("scores", self.storage, "all_anchors", "classes"), ranges)

    @property
    def settings(self) -> Signature:
        return integers("background")


class FeatureMap(Part, frozen=True):
    """One class, and `per_cell` anchors in each cell, as NCHW or NHWC. They count over row, column and anchor."""

    storage: Storage

    @property
    def inputs(self) -> Signature:
        return stored("scores", self.storage, "images", "axis1", "axis2", "axis3")

    @property
    def settings(self) -> Signature:
        return integers("channels_first")


class GivenBoxes(Part, frozen=True):
    """Finished boxes. With several `formats`, `box_format` picks one."""

    shape: tuple[str, ...]
    storage: Storage = "float32"
    formats: tuple[str, ...] = ("xyxy",)

    @property
    def inputs(self) -> Signature:
        return stored("boxes", self.storage, *self.shape, 4)

    @property
    def settings(self) -> Signature:
        return integers("box_format") if len(self.formats) > 1 else ()


class CaffeDeltas(Part, frozen=True):
    """Deltas from corner priors, for all classes or for each. Unless `has_variances`, the priors' are not read."""

    @property
    def inputs(self) -> Signature:
        deltas = Tensor("deltas", "float32", ("images", "anchors", "sets", 4))
        return deltas, Tensor("priors", "float32", ("prior_rows", "anchors", 4))

    @property
    def settings(self) -> Signature:
        return integers("code_type", "has_variances")


class CentreDeltas(Part, frozen=True):
    """Deltas dy, dx, dh, dw, each divided by its scale, from anchors that are centre y, centre x, height and width."""

    storage: Storage

    @property
    def inputs(self) -> Signature:
        deltas = stored("deltas", self.storage, "images", "anchors", "delta_columns")
        return (*deltas, *stored("priors", self.storage, "anchors", 4))

    @property
    def settings(self) -> Signature:
        return floats("scale_y", "scale_x", "scale_h", "scale_w")


class NnapiProposals(Part, frozen=True):
    """Deltas from one cell's anchors, shifted to each cell. Boxes are clipped, and small ones dropped."""

    storage: Storage
    coordinates: Storage

    @property
    def inputs(self) -> Signature:
        return (
            *stored("deltas", self.storage, "images", "delta_axis1", "delta_axis2", "delta_axis3"),
            *stored("priors", self.coordinates, "per_cell", 4),
            *stored("image_sizes", self.coordinates, "images", 2),
        )

    @property
    def settings(self) -> Signature:
        return floats("stride_y", "stride_x", "min_size")


class PaddleProposals(Part, frozen=True):
    """Deltas from anchors that each have their own variances. Boxes are clipped, and small ones dropped."""

    @property
    def inputs(self) -> Signature:
        return (
            Tensor("deltas", "float32", ("images", "delta_axis1", "axis2", "axis3")),
            *(Tensor(name, "float32", ("anchors", 4)) for name in ("priors", "variances")),
            Tensor("image_sizes", "float32", ("images", 2)),
        )

    @property
    def settings(self) -> Signature:
        return floats("min_size", "pixel_offset")


ScoreLayout: TypeAlias = OneEach | LastFirst | ClassesFirst | ClassesApart | ClassesLast | Ragged | FeatureMap
BoxCoding: TypeAlias = GivenBoxes | CaffeDeltas | CentreDeltas | NnapiProposals | PaddleProposals


class ScoresAndBoxes(Part, frozen=True):
    scores: ScoreLayout
    boxes: BoxCoding

    @property
    def inputs(self) -> Signature:
        return (*self.scores.inputs, *self.boxes.inputs)

    @property
    def settings(self) -> Signature:
        return (*self.scores.settings, *self.boxes.settings)
