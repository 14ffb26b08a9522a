"""Plans: what a kernel computes, as a short declaration that every back end lowers in its own way."""

from typing import TypeAlias

from tvm_detops.spec.plans.dense import DensePlan, LevelPlan, OrderCheckPlan, RoiAlignPlan
from tvm_detops.spec.plans.detection import DetectionPlan

Plan: TypeAlias = DetectionPlan | DensePlan | RoiAlignPlan | LevelPlan | OrderCheckPlan
