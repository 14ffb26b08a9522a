"""The pipeline for exports that decode their own boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from tvm_detops.ops import _attributes as check
from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.pipelines._runs import Expected, MisfitError, Run, in_sequence, view
from tvm_detops.runtime.tensors import Shape
from tvm_detops.spec.plans import families
from tvm_detops.spec.plans.heads import ACTIVATIONS
from tvm_detops.spec.plans.sources import BOX_FORMATS


@dataclass(frozen=True, kw_only=True)
class DecodedPipeline(Pipeline):
    """One tensor of boxes and ready scores, either way round: YOLOv8's [N, 4 + classes, boxes], or YOLOv5's.

    `Pipeline` lists the other options.

    Attributes:
        objectness: a fifth channel multiplies the class scores, as in YOLOv5 and v7. It must pass the threshold too.
        box_units: "pixels" of the input, or "fractions" of `input_size`, as in TFLite exports.
        box_format: "cxcywh", "xyxy" or "xywh".
        ignores_lone_class: with one class the score is the objectness alone, as in YOLOv7.
    """

    _NAME, _FAMILY, _CHECKS = "yolo_decoded", families.DECODED, "decoded.CHECKS"

    objectness: bool = False
    box_units: Annotated[str, check.among("pixels", "fractions")] = "pixels"
    box_format: Annotated[str, check.among(*BOX_FORMATS)] = "cxcywh"
    ignores_lone_class: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._units()

    @property
    def _objectness_is_score(self) -> bool:
        return self.objectness and self.ignores_lone_class and self._classes == 1

    def _units(self) -> Sequence[int]:
        return (1, 1) if self.box_units == "pixels" else self._needed_input_size('since box_units is "fractions"')

    def _channels(self) -> dict[str, int]:
        return {"boxes": 4, "objectness": int(self.objectness), "classes": self._classes, "extras": self._extra_width}

    def _runs(self, shapes: Sequence[Shape], channels_first: bool) -> list[Run]:
        if len(shapes) != 1:
            masks = "; leave out the masks' prototypes" if sorted(map(len, shapes)) == [3, 4] else ""
            raise MisfitError(f"the pipeline takes 1 head, with all the boxes, not {len(shapes)}{masks}")
        sizes = self._channels()
        channels = sum(sizes.values())
        reason = f"for {self._classes} classes {'with' if self.objectness else 'without'} objectness"
        expected = Expected(channels, reason, lambda given: given - channels + self._classes, (3,))
        whole = view(0, shapes[0], expected, channels_first)
        places = in_sequence(whole.place, sizes)
        if self._objectness_is_score:
            places["classes"] = places["objectness"]
        return [Run(whole.cells, places)]

    def _alternatives(self) -> list[dict[str, Any]]:
        return [{"objectness": not self.objectness}]

    def _settings(self) -> dict[str, Any]:
        return {
            "activation": ACTIVATIONS.index("none"),
            "has_objectness": self.objectness and not self._objectness_is_score,
            "box_format": BOX_FORMATS.index(self.box_format),
            **dict(zip(("unit_x", "unit_y"), self._units(), strict=True)),
        }
