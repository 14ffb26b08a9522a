"""Every kernel and its variants. Building, dispatch, tuning and the tests all read this one list."""

from typing import NamedTuple

from tvm_detops.spec import plans
from tvm_detops.spec.variants import LARGEST, Variant, exact


class Kernel(NamedTuple):
    name: str
    operator: str  # the public name that it serves
    plan: plans.Plan
    specialised: tuple[Variant, ...] = ()

    @property
    def variants(self) -> tuple[Variant, ...]:
        return (Variant(self.name, "general", {}), *self.specialised)


def _nms(name: str, labelled: bool) -> Kernel:
    plan = plans.DetectionPlan(plans.ScoredBoxes(labelled), plans.Greedy(), plans.Indices())
    return Kernel(name, "nms", plan, (Variant(name, "small", {"boxes": (1, 256)}),))


def _yolo_box(name: str, iou_aware: bool, coco_grids: tuple[int, ...] = ()) -> Kernel:
    many_classes = Variant(name, "many_classes", {"classes": (16, LARGEST)})
    coco = [exact(name, f"3x80x{side}x{side}", anchors=3, classes=80, height=side, width=side) for side in coco_grids]
    return Kernel(name, "paddle.yolo_box", plans.YoloDecodePlan(iou_aware), (many_classes, *coco))


KERNELS = {
    kernel.name: kernel
    for kernel in (
        _nms("nms", labelled=False),
        _nms("nms_classes", labelled=True),
        _yolo_box("yolo_box", iou_aware=False, coco_grids=(13, 26, 52)),
        _yolo_box("yolo_box_iou_aware", iou_aware=True),
        Kernel("prior_box", "paddle.prior_box", plans.PriorPlan()),
        Kernel(
            "yolo_pipeline",
            "pipelines.yolo",
            plans.DetectionPlan(plans.YoloHeads(), plans.Greedy(), plans.DetectionRows()),
        ),
    )
}


def all_variants() -> list[Variant]:
    return [variant for kernel in KERNELS.values() for variant in kernel.variants]
