"""Plans: what a kernel computes, as a short declaration that every back end lowers in its own way."""

from typing import TypeAlias

from tvm_detops.spec.plans.dense import DensePlan, LevelPlan, OrderCheckPlan, RoiAlignPlan
from tvm_detops.spec.plans.detection import DetectionPlan
from tvm_detops.spec.plans.sources import MAX_HEADS, UNUSED_HEAD_SHAPE

Plan: TypeAlias = DetectionPlan | DensePlan | RoiAlignPlan | LevelPlan | OrderCheckPlan

__all__ = ["MAX_HEADS", "UNUSED_HEAD_SHAPE", "Plan"]
