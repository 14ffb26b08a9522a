"""What finished rows must look like."""

from collections.abc import Iterator

import numpy as np

from tvm_detops.pipelines._checks.angles import as_extra_channel
from tvm_detops.pipelines._checks.boxes import chosen_boxes, chosen_from_no_grid, chosen_in_geometry
from tvm_detops.pipelines._checks.evidence import Checks, Contradiction, Evidence, Keys, Values, swapped
from tvm_detops.pipelines._checks.scores import CHECK_SCALE, COARSEST_SCALE, SLACK
from tvm_detops.pipelines._rows import RowsPipeline


def contradictions(pipeline: RowsPipeline, evidence: Evidence) -> Iterator[Contradiction]:
    yield from chosen_from_no_grid(pipeline, evidence)
    scores, labels = (evidence.first(role, 1)[evidence.live, 0] for role in ("objectness", "classes"))
    is_used = np.isfinite(scores) & np.isfinite(labels) & (scores != -1)
    scores, labels, scale = scores[is_used], labels[is_used], evidence.scale("objectness")
    if scale > COARSEST_SCALE:
        yield Contradiction(
            f"the quantisation's scale of {scale:g} is too coarse to hold a score from 0 to 1",
            otherwise=f"{CHECK_SCALE}. If boxes or classes share that tensor, export it in floats, or the raw heads",
        )
    remedy = CHECK_SCALE if scale else "check that the model gives rows, and their order against parts"
    if len(scores) and (scores.max() > 1 + SLACK + scale or scores.min() < -0.01 - scale):
        cause = f"the rows' scores run from {scores.min():.3g} to {scores.max():.3g}, and not from 0 to 1"
        yield Contradiction(cause, _other_orders(pipeline), remedy)
    if not _are_whole(labels, evidence.scale("classes")):
        yield Contradiction("the rows' classes are not whole numbers", _other_orders(pipeline), remedy)
    yield from as_extra_channel(pipeline, evidence)
    yield from chosen_boxes(pipeline, evidence)
    if len(found := _classes_of(labels[scores > 0])) and (found.max() >= pipeline._classes or found.min() < 0):
        yield Contradiction(
            f"the classes run from {found.min():.0f} to {found.max():.0f}, but num_classes is {pipeline._classes}",
            otherwise="set class_names or num_classes to the model's own",
        )


def _classes_of(labels: Values) -> Values:
    """A half goes upwards, as in the kernel."""
    return np.floor(labels + 0.5)


def _are_whole(labels: Values, scale: float) -> bool:
    """They may have been quantised inside the network, but each class then still has just one value."""
    values = np.unique(labels)
    classes = _classes_of(values)
    return len(np.unique(classes)) == len(values) and bool((np.abs(values - classes) < SLACK + scale / 2).all())


def _other_orders(pipeline: RowsPipeline) -> list[Keys]:
    """The last is Paddle's."""
    extras = pipeline._last_part
    orders = [swapped(pipeline.parts or [f"boxes+scores+classes{extras}"], "scores", "classes")]
    orders += [[f"boxes+scores+classes{extras}"], [f"classes+scores+boxes{extras}"]]
    return [{"parts": parts} for parts in orders]


def seems_trained(pipeline: RowsPipeline, evidence: Evidence) -> bool:
    return bool(evidence.sample("objectness").max() > 0)


CHECKS = Checks(contradictions, chosen_in_geometry, seems_trained, lambda one: len(one.live) > 0, has_cells=False)
