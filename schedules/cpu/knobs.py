"""The knobs of each strategy in this folder, and the plans that it serves. Unlike them, this imports no TVM.

A strategy that is optional, such as the grid, is used just where its knobs are in the variant's space.
ARM's defaults were chosen by counting instructions. aarch64 has twice the registers, so it unrolls further.
"""

from tvm_detops.schedules import Knob, Space
from tvm_detops.spec.plans.dense import (
    CoderPlan,
    IouPlan,
    PriorPlan,
    RoiAlignPlan,
    RotatedIouPlan,
    TransformPlan,
    YoloDecodePlan,
)
from tvm_detops.spec.plans.detection import DetectionPlan, Greedy, Matrix
from tvm_detops.spec.plans.filters import FilterPlan
from tvm_detops.spec.plans.heads import HeadsPlan
from tvm_detops.spec.plans.masks import MaskPixelsPlan, MaskRlePlan, PrototypeMaskPlan
from tvm_detops.spec.plans.merging import MergePlan, MovePlan
from tvm_detops.spec.plans.pictures import BilinearPlan
from tvm_detops.spec.plans.sources import ClassesFirst, FeatureMap, Ragged
from tvm_detops.spec.signature import Plan
from tvm_detops.spec.targets import Target
from tvm_detops.spec.variants import LARGEST, Variant

MOST_BOXES_WITHOUT_GRID = 1024
FEWEST_CLASSES_FOR_A_VECTOR = 16
TILING = {"tile_rows": Knob(1, (1, 4, 16)), "tile_vectors": Knob(1, (1, 2, 4))}  # of a block's last two axes
TALL_TILING = TILING | {"tile_rows": TILING["tile_rows"]._replace(default=4)}


def cpu_space(plan: Plan, variant: Variant, target: Target) -> Space:
    """`lanes` is the length of a vector. Twice a register's is a way to unroll."""
    register = target.vector_bytes // 4
    lanes = Knob(register, tuple(count for count in (4, 8, 16) if count <= 2 * register))
    # Two registers overlap the long chains of exp and log. Whether that pays on ARM has not been timed.
    paired = lanes if target.schedules == "arm" else lanes._replace(default=lanes.options[-1])
    match plan:
        case DetectionPlan():
            suppress = _nms_list(plan, target) | _nms_pairs(plan, variant, target) | _nms_grid(plan, variant)
            return _order(lanes, target) | _select(plan, target) | suppress
        case RoiAlignPlan():
            block = 16 if target.schedules == "arm" else min(8 * register, 64)
            return {
                "lanes": lanes,
                "block": Knob(block, (16, 32, 64)),  # channels that are transposed at a time
                "sums": Knob(8, (2, 4, 8, 16)),  # vectors of them that stay in registers while a bin is summed
                "tile": Knob(32, (4, 32, 128)),  # strips of pixels that are transposed at a time
                "transpose_percent": Knob(100, (50, 100, 200)),  # what transposing costs, against its estimate
            }
        case YoloDecodePlan():
            return _yolo_decode(lanes, variant, target) | ({} if variant.fixed else {"lanes": paired})
        case MergePlan():
            return _order(lanes, target) | {
                "fan_out": Knob(min(2 * register, 16), (4, 8, 16))
            }  # of box_tree.py's nodes
        case MovePlan():
            return {"lanes": lanes._replace(default=min(register, 8))}
        case BilinearPlan():
            return picture_rows(lanes) | {
                "group": Knob(min(2 * register, 16), (8, 16, 32)),  # pixels that are blended at a time
                "prefetches": Knob(1, (0, 1)),  # the next row that has any weight
            }
        case FilterPlan():
            return picture_rows(lanes) | _filter_bands(register, target)
        case PrototypeMaskPlan():
            return {
                "lanes": lanes._replace(default=lanes.options[-1]),
                "strip": Knob(1024, (256, 512, 1024, 2048)),  # columns of pixels that are taken from top to bottom
                "rows_ahead": Knob(2, (1, 2, 4)),  # of cells, to prefetch: a CPU foresees no reads from so many planes
                "planes_outside": Knob(0, (0, 1)),  # of the loop along a row of cells
            }
        case MaskPixelsPlan():
            return {"lanes": Knob(min(2 * register, 32), (8, 16, 32))} | TILING
        case MaskRlePlan():
            return {"lanes": lanes._replace(default=lanes.options[-1])}
        case PriorPlan(kind="ssd"):
            return {"lanes": lanes._replace(default=8)} | TILING
        case PriorPlan():
            return {"lanes": lanes._replace(default=4)} | TALL_TILING
        case CoderPlan(direction="encode"):
            return {"lanes": paired} | TALL_TILING
        case CoderPlan():
            return {"lanes": paired} | TILING
        case RotatedIouPlan():
            return {"lanes": lanes._replace(default=4)}
        case IouPlan() | TransformPlan():
            return {"lanes": lanes} | TILING
        case _:
            return {"lanes": lanes}


def _order(lanes: Knob, target: Target) -> Space:
    return {
        "lanes": lanes._replace(default=8) if target.architecture == "aarch64" else lanes,
        "window": Knob(8, (4, 8, 16)),  # how far a key may be from its place when bucketing stops
        "batch": Knob(64, (32, 64, 128)),  # candidates that are sorted and decoded at a time
        "most_counted": Knob(min(16 * lanes.default, 128), (32, 64, 128, 256)),  # keys that are ranked with no buckets
        "most_buckets": Knob(16384, (1024, 4096, 16384)),  # whose counters should stay in the nearest caches
    }


def _select(plan: DetectionPlan, target: Target) -> Space:
    fewest = 512 if isinstance(plan.suppression, Matrix) and isinstance(plan.source, HeadsPlan) else 128
    rounds = {
        "fewest_wanted": Knob(fewest, (128, 512, 2048)),  # candidates that the first round selects
        "round_growth": Knob(8, (4, 8, 32)),  # of the number wanted, from one round to the next
    }
    if isinstance(plan.source, HeadsPlan):
        scoring = plan.source.scoring
        if scoring.is_labelled:
            return rounds
        planes = rounds | {  # planes.py
            "scan_tile": Knob(1024, (256, 1024)),  # anchors that are visited before the top-k filter may tighten
            "class_group": Knob(8, (4, 8, 16)),  # classes that are ruled out together
        }
        if scoring.objectness == "always":  # so no anchor is ruled out by its classes
            return planes
        # Mixed heads' bytes are widened to floats, and 256 of those are more than a kernel may keep on its stack.
        registers = (1, 2) if plan.source.storage == "mixed" and target.vector_bytes == 64 else (1, 2, 4)
        return planes | {
            "rows_per_pass": Knob(8, (2, 4, 5, 8, 10)),  # classes that are scanned together
            "top_registers": Knob(64 // target.vector_bytes, registers),  # of anchors, likewise
            "scan_span": Knob(16384, (1024, 4096, 16384)),  # anchors whose highest codes are found together
        }
    if plan.table.runners_up:  # rows.py
        return rounds
    return rounds | {  # flat.py
        "scan_lanes": Knob(64, (16, 32, 64)),  # scores that make one mask
        "prefetch_bytes": Knob(0 if target.schedules == "arm" else 2048, (0, 1024, 2048, 4096)),  # ahead of the scan
    }


def _nms_list(plan: DetectionPlan, target: Target) -> Space:
    """Matrix NMS also takes candidates in order, and compares each with a list."""
    if not isinstance(plan.suppression, Greedy | Matrix):
        return {}
    scores = getattr(plan.source, "scores", None)
    # Most proposals are kept. Fast postprocessing, which has runners-up, is also faster with 2 on x86.
    reserve = 2 if isinstance(scores, FeatureMap) or plan.table.runners_up else 4
    space = {
        "reserve": Knob(reserve, (2, 4, 8)),  # candidates that are selected at first, for each that may be kept
        "pair_lanes": Knob(4 if target.schedules == "arm" else 8, (4, 8, 16)),  # kept boxes that are tested at a time
    }
    if isinstance(plan.suppression, Greedy) and isinstance(scores, ClassesFirst | Ragged):
        space["groups_first"] = Knob(int(target.schedules != "arm"), (0, 1))  # the list compares classes before boxes
    return space


def _nms_pairs(plan: DetectionPlan, variant: Variant, target: Target) -> Space:
    """It takes the list's place. It divides, which 32-bit ARM cannot do in vectors."""
    _, most_boxes = variant.shapes.get("boxes", (0, LARGEST))
    if not plan.only_suppresses or most_boxes > MOST_BOXES_WITHOUT_GRID or target.architecture == "armv7l":
        return {}
    return {"all_pairs": Knob(1, (0, 1))}


def _nms_grid(plan: DetectionPlan, variant: Variant) -> Space:
    _, most_boxes = variant.shapes.get("boxes", (0, LARGEST))
    if not isinstance(plan.suppression, Greedy) or most_boxes <= MOST_BOXES_WITHOUT_GRID:
        return {}
    space = {
        "grid_after": Knob(32, (16, 32, 64)),  # kept boxes after which the grid opens
        "cell_percent": Knob(100, (70, 100, 140, 200)),  # a cell's side, against its estimate
        "grid_patience": Knob(40, (20, 40, 80)),  # further vectors that a candidate may cost, on average
        "prefetch_after": Knob(12_000, (3000, 12_000, 48_000)),  # vectors in the grid, beyond which they are prefetched
        "tree_after": Knob(128, (64, 128, 256)),  # boxes in the list, after which they move to the tree
        "tree_fan_out": Knob(16, (8, 16)),
    }
    if plan.only_suppresses and plan.precision != "float64":  # in float64, ranking has sorted them already
        space["wave_growth"] = Knob(3, (2, 3, 4, 16))  # how many times more candidates a wave reaches than the last
        space["waves_after"] = Knob(200, (100, 200, 400, 1600))  # candidates that are worth splitting
    return space


def _yolo_decode(lanes: Knob, variant: Variant, target: Target) -> Space:
    """With `class_lanes`, vectors of scores run along the classes; without, along the cells."""
    space = {"lanes": lanes, "tile": Knob(256, (16, 64, 256, 1024))}  # active cells between two runs of zeros
    space["whole_tile"] = Knob(256, (64, 256, 1024))  # cells that are transposed at a time, where none is dropped
    space["interleaved"] = Knob(4 if lanes.default > 4 else 1, (1, 2, 4, 8))  # classes in a vector there
    if variant.shapes.get("classes", (1, LARGEST))[0] < FEWEST_CLASSES_FOR_A_VECTOR:
        return space | {"classes_outside": Knob(0, (0, 1))}
    # Several registers at once interleave their sigmoids, each of which is one long chain.
    classes = variant.fixed.get("classes", 1)
    default = 16 if target.architecture == "aarch64" and classes % 16 == 0 else lanes.options[-1]
    options = {default, *lanes.options, *(count for count in range(24, 81, 8) if classes % count == 0)}
    return space | {"classes_outside": Knob(1, (0, 1)), "class_lanes": Knob(default, tuple(sorted(options)))}


def picture_rows(lanes: Knob) -> Space:
    """pictures/: reading and writing rows."""
    return {
        "lanes": lanes,
        "registers": Knob(2, (1, 2, 4)),  # vectors in one step of a loop along a row
        "lookups": Knob(8, (4, 8, 16)),  # in one step of the loop that reads codes from the table
    }


def _filter_bands(register: int, target: Target) -> Space:
    """pictures/filters.py. Each loop keeps eight sums in registers."""
    band = 8 if target.architecture == "aarch64" else register
    return {
        "band": Knob(band, (4, 8, 16)),  # lines that are transposed, and blended across, together
        "span": Knob(min(8 * register, 64), (16, 32, 64)),  # pixels that are mixed downward at a time
    }
