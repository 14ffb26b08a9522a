"""How many threads a call is worth, from its shapes. The estimates are for a fast core, so they err toward fewer."""

from tvm_detops.spec.plans import Plan, dense
from tvm_detops.spec.plans.detection import DetectionPlan
from tvm_detops.spec.plans.sources import ClassesFirst, FeatureMap

LEAST_MICROSECONDS = 100  # for one thread; waking it and waiting for it take about half of that
SCANNED_BYTES = 80_000  # in a microsecond
IMAGE_MICROSECONDS = 3  # beside its scan
NANOSECONDS = {  # for each element of the result
    dense.RoiAlignPlan: 0.6,
    dense.YoloDecodePlan: 0.1,
    dense.TransformPlan: 0.4,
    dense.CoderPlan: 0.4,
    dense.IouPlan: 0.15,
}


def dense_parts(plan: Plan, elements: int) -> int:
    return _parts(NANOSECONDS.get(type(plan), 0) * elements / 1000)


def detection_parts(images: int, scanned_bytes: int, shares_a_scan: bool) -> int:
    if images > 1:
        return min(_parts(scanned_bytes / SCANNED_BYTES + images * IMAGE_MICROSECONDS), images)
    return _parts(scanned_bytes / SCANNED_BYTES) if shares_a_scan else 1


def operator_parts(plan: DetectionPlan, images: int, score_bytes: int) -> int:
    layout = getattr(plan.source, "scores", None)
    # Every score of a feature map is a candidate, which costs far more than reading it.
    return detection_parts(
        images, score_bytes * (20 if isinstance(layout, FeatureMap) else 1), isinstance(layout, ClassesFirst)
    )


def _parts(microseconds: float) -> int:
    return max(int(microseconds / LEAST_MICROSECONDS), 1)
