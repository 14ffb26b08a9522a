"""Plans whose outputs have a size that is known beforehand."""

from typing import Literal, TypeAlias

from tvm_detops.spec.signature import (
    STORED_DTYPES,
    Part,
    Precision,
    Scalar,
    Signature,
    Storage,
    Tensor,
    floats,
    in_precision,
    integers,
    output,
    stored,
)


class _Splittable(Part, frozen=True):
    @property
    def can_split(self) -> bool:
        return True


class YoloDecodePlan(_Splittable, frozen=True):
    """Every box and score of one anchor-based head, in the picture's pixels."""

    iou_aware: bool

    @property
    def inputs(self) -> Signature:
        head = Tensor("head", "float32", ("images", "channels", "height", "width"))
        return head, Tensor("image_sizes", "int32", ("images", 2))

    @property
    def settings(self) -> Signature:
        anchors = Tensor("anchor_sizes", "float32", ("anchors", 2))
        return (anchors, *floats("threshold", "stride", "scale_x_y", "iou_factor"), *integers("clip"))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return output("boxes", "float32", "images", "rows", 4), output("scores", "float32", "images", "rows", "classes")


class PriorPlan(Part, frozen=True):
    """The same priors around the centre of each cell. A step of 0 becomes image / grid. A row of `recipes` is:

    - "ssd": size, other size or 0, and width / height. The prior's area is the product of the sizes.
    - "density": size, width / height, density, and the prior's column and row among the density's.
    - "rpn": size, and height / width. These priors are in pixels, and the others in fractions of the image.
    """

    kind: Literal["ssd", "density", "rpn"]

    @property
    def settings(self) -> Signature:
        return (
            Tensor("recipes", "float32", ("priors", {"ssd": 3, "density": 5, "rpn": 2}[self.kind])),
            Tensor("variance", "float32", (4,)),
            *floats("image_width", "image_height", "step_x", "step_y", "offset"),
            *integers("clip"),
        )

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (output("boxes_and_variances", "float32", 2, "height", "width", "priors", 4),)


class TransformPlan(_Splittable, frozen=True):
    """Each box moved by each of its deltas, and clipped to its image. If that is not in the batch, it is NaN."""

    storage: Storage
    coordinates: Storage

    @property
    def inputs(self) -> Signature:
        return (
            *stored("priors", self.coordinates, "rows", 4),
            *stored("deltas", self.storage, "rows", "values"),
            Tensor("image_of", "int32", ("rows",)),
            *stored("image_sizes", self.coordinates, "images", 2),
        )

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (output("boxes", STORED_DTYPES[self.coordinates], "rows", "values"),)


class CoderPlan(_Splittable, frozen=True):
    """Paddle's deltas of each box from each prior, or the boxes that deltas give. `variances` has 1 row or all."""

    direction: Literal["encode", "decode"]
    precision: Precision = "float32"

    @property
    def inputs(self) -> Signature:
        targets = ("rows", 4) if self.direction == "encode" else ("rows", "columns", 4)
        priors, variances = Tensor("priors", "float32", ("priors", 4)), Tensor("variances", "float32", ("variances", 4))
        return in_precision(self.precision, priors, variances, Tensor("targets", "float32", targets))

    @property
    def settings(self) -> Signature:
        return (Scalar("pixel_offset", self.precision), *integers("prior_of_row") * (self.direction == "decode"))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (output("coded", self.precision, "rows", "columns", 4),)


class IouPlan(_Splittable, frozen=True):
    """The IoU of every pair. `box_format` is a position in `BOX_FORMATS`."""

    precision: Precision = "float32"

    @property
    def inputs(self) -> Signature:
        return Tensor("first", self.precision, ("rows", 4)), Tensor("second", self.precision, ("columns", 4))

    @property
    def settings(self) -> Signature:
        return integers("box_format")

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (output("ious", self.precision, "rows", "columns"),)


class RoiAlignPlan(_Splittable, frozen=True):
    """Bilinear samples of each box, pooled into bins. With no `samples` a side, they adapt to the box.

    `aligned` shifts boxes by half a pixel; without it they are at least a pixel wide. `paddle_rounding` places the
    samples by Paddle's form of the formula.
    """

    pooling: Literal["avg", "max"]
    storage: Storage

    @property
    def inputs(self) -> Signature:
        features = stored("features", self.storage, "images", "channels", "height", "width")
        return (*features, *stored("boxes", self.storage, "boxes", 4), Tensor("image_of", "int32", ("boxes",)))

    @property
    def settings(self) -> Signature:
        return (*floats("scale"), *integers("samples", "aligned", "paddle_rounding"))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (output("pooled", STORED_DTYPES[self.storage], "boxes", "channels", "bin_rows", "bin_columns"),)


class LevelPlan(Part, frozen=True):
    """Boxes sorted by the pyramid level that their size gives, where each went, and each level's count by image."""

    precision: Precision = "float32"

    @property
    def inputs(self) -> Signature:
        return Tensor("boxes", self.precision, ("boxes", 4)), Tensor("image_of", "int32", ("boxes",))

    @property
    def settings(self) -> Signature:
        return floats("min_level", "refer_level", "refer_scale", "pixel_offset")

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        places, counts = output("places", "int32", "boxes", 1), output("counts", "int32", "levels", "images")
        return output("sorted", self.precision, "boxes", 4), places, counts


class OrderCheckPlan(Part, frozen=True):
    """Returns 1 + the index of the first box that is flipped, holds a NaN or, if `strict`, is empty; or else 0."""

    storage: Storage

    @property
    def inputs(self) -> Signature:
        return stored("boxes", self.storage, "boxes", 4)

    @property
    def settings(self) -> Signature:
        return integers("strict")

    @property
    def has_result(self) -> bool:
        return True


DensePlan: TypeAlias = YoloDecodePlan | PriorPlan | TransformPlan | CoderPlan | IouPlan
