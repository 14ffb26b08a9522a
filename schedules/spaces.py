"""The search space of each variant: its knobs, their values, and the default that an untuned build uses."""

from typing import NamedTuple, TypeAlias

from tvm_detops.spec.plans.dense import OrderCheckPlan, PriorPlan, RoiAlignPlan, YoloDecodePlan
from tvm_detops.spec.plans.detection import DetectionPlan, Greedy, Matrix
from tvm_detops.spec.plans.sources import ScoresAndBoxes
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.targets import AnyTarget, GpuTarget, Target
from tvm_detops.spec.variants import LARGEST, Variant


class Knob(NamedTuple):
    default: int
    options: tuple[int, ...]


Space: TypeAlias = dict[str, Knob]
Knobs: TypeAlias = dict[str, int]

MOST_BOXES_WITHOUT_GRID = 1024
FEWEST_CLASSES_FOR_A_VECTOR = 16


def search_space(variant: Variant, target: AnyTarget) -> Space:
    if isinstance(target, GpuTarget):
        return _gpu_space(variant)
    space = _shared_space(variant, target)
    return _for_arm(space, variant, target) if target.schedules == "arm" else space


def _gpu_space(variant: Variant) -> Space:
    """The fields of `GpuSchedule`. The largest values together still fit in 48 KiB of shared memory."""
    plan, image_threads = KERNELS[variant.kernel].plan, {"image_threads": Knob(512, (256, 512, 1024))}
    space = {"threads": Knob(256, (128, 256, 512))}
    if isinstance(plan, OrderCheckPlan):
        return image_threads
    if isinstance(plan, RoiAlignPlan):
        return space | {"channels_each": Knob(4, (1, 2, 4, 8))}
    if not isinstance(plan, DetectionPlan):
        return space
    space |= image_threads | {"most_blocks": Knob(2048, (512, 2048, 8192)), "room": Knob(1024, (256, 512, 1024, 2048))}
    if isinstance(plan.suppression, Greedy | Matrix):
        space["tile"] = Knob(128, (64, 128, 256))
    if plan.may_go_wide or plan.table.runners_up or not isinstance(plan.source, ScoresAndBoxes):
        space["team"] = Knob(4, (1, 2, 4, 8))
    if plan.may_go_wide:
        space |= {"wide_tile": Knob(1024, (256, 512, 1024)), "wide_from": Knob(512, (128, 512, 2048))}
    return space


def _for_arm(space: Space, variant: Variant, target: Target) -> Space:
    """Defaults that were chosen by counting instructions. aarch64 has twice the registers, so it unrolls further."""
    is_64_bit, defaults = target.architecture == "aarch64", {"scan_lanes": 64, "pair_lanes": 4, "class_lanes": 8}
    defaults |= {"prefetch_bytes": 0, "block": 16}
    if is_64_bit and "window" in space:
        defaults["lanes"] = 8
    if "rows_per_pass" in space:
        defaults |= {"top_registers": 4}
    if is_64_bit and "class_lanes" in space and variant.fixed.get("classes", 1) % 16 == 0:
        space["class_lanes"] = Knob(16, tuple(sorted({16, *space["class_lanes"].options})))
        del defaults["class_lanes"]
    return {name: knob._replace(default=defaults.get(name, knob.default)) for name, knob in space.items()}


def _shared_space(variant: Variant, target: Target) -> Space:
    register = target.vector_bytes // 4
    # Twice the register's width is a way to unroll.
    lanes = Knob(register, tuple(count for count in (4, 8, 16) if count <= 2 * register))
    plan = KERNELS[variant.kernel].plan
    if isinstance(plan, DetectionPlan):
        return _detection_space(plan, variant, lanes)
    if isinstance(plan, YoloDecodePlan):
        return _yolo_decode_space(variant, lanes)
    if isinstance(plan, RoiAlignPlan):
        return {"lanes": lanes, "block": Knob(min(8 * register, 64), (16, 32, 64))}
    return {"lanes": Knob(4, lanes.options) if isinstance(plan, PriorPlan) else lanes}


def default_knobs(space: Space) -> Knobs:
    return {name: knob.default for name, knob in space.items()}


def fits(knobs: Knobs, space: Space) -> bool:
    """Knobs that the space has gained since a trial was logged do not count: they take their defaults."""
    return all(name in space and value in space[name].options for name, value in knobs.items())


def _detection_space(plan: DetectionPlan, variant: Variant, lanes: Knob) -> Space:
    """The fields of `CpuSchedule`."""
    space = {
        "lanes": lanes,
        "window": Knob(8, (4, 8, 16)),
        "batch": Knob(64, (32, 64, 128)),
    }
    if isinstance(plan.source, ScoresAndBoxes) and not plan.table.runners_up:
        space |= {"scan_lanes": Knob(64, (16, 32, 64)), "prefetch_bytes": Knob(2048, (0, 1024, 2048, 4096))}
    if not isinstance(plan.source, ScoresAndBoxes) and plan.source.scoring.objectness != "always":
        space |= {
            "rows_per_pass": Knob(8, (2, 4, 5, 8, 10)),
            "top_registers": Knob(max(16 // lanes.default, 1), (1, 2, 4)),
        }
    if isinstance(plan.suppression, Greedy | Matrix):
        space["reserve"] = Knob(4, (2, 4, 8))
        space["pair_lanes"] = Knob(8, (4, 8, 16))
    if isinstance(plan.suppression, Greedy) and variant.shapes.get("boxes", (0, LARGEST))[1] > MOST_BOXES_WITHOUT_GRID:
        space |= {"grid_after": Knob(32, (16, 32, 64)), "cell_percent": Knob(100, (70, 100, 140, 200))}
        if plan.only_suppresses and plan.precision == "float32":  # in float64, ranking has sorted them already
            space["wave_growth"] = Knob(4, (2, 3, 4, 16))
    return space


def _yolo_decode_space(variant: Variant, lanes: Knob) -> Space:
    """With `class_lanes`, vectors of scores run along the classes; without, along the survivors."""
    space = {"lanes": lanes, "tile": Knob(256, (16, 64, 256, 1024))}
    if variant.shapes.get("classes", (1, LARGEST))[0] < FEWEST_CLASSES_FOR_A_VECTOR:
        return space | {"classes_outside": Knob(0, (0, 1))}
    # Several registers at once interleave their sigmoids, each of which is one long chain.
    classes = variant.fixed.get("classes")
    whole_rows = [count for count in range(24, 81, 8) if classes and classes % count == 0]
    return space | {
        "classes_outside": Knob(1, (0, 1)),
        "class_lanes": Knob(lanes.options[-1], (*lanes.options, *whole_rows)),
    }
