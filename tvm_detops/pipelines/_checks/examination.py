"""Finding a contradiction, and keys that mend it. A key is advised only once the outputs agree with it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from tvm_detops.pipelines._checks.evidence import Contradiction, Evidence, Keys, Output, Size
from tvm_detops.pipelines._checks.finished_rows import REMEDY, WHAT, finished_rows, may_be_finished
from tvm_detops.pipelines._checks.scores import MASK_COEFFICIENTS, ROTATED, all_nan, not_a_number
from tvm_detops.pipelines._first_outputs import Examiner, is_constant
from tvm_detops.pipelines._runs import MisfitError
from tvm_detops.runtime.tensors import Shape

MOST_IMAGES = 4  # of a batch
MOST_STEPS = 4  # from one mend to the next
POSE_KEYPOINTS = 17


@np.errstate(all="ignore")
def examine(pipeline: Examiner, outputs: Sequence[Output], sizes: Sequence[Size], only_sizes: bool = False) -> None:
    """Raises `ValueError` if the outputs contradict the pipeline, or one of the geometries' input sizes."""
    if found := _first_contradiction(pipeline, outputs, sizes, only_sizes):
        raise ValueError(f"the outputs contradict the pipeline: {_explained(pipeline, outputs, sizes, found)}")


def _first_contradiction(
    pipeline: Examiner, outputs: Sequence[Output], sizes: Sequence[Size], only_sizes: bool = False
) -> Contradiction | None:
    heads = outputs[: len(outputs) - pipeline._other_tensors]
    reading = pipeline._fit([head.array.shape for head in heads])
    images, used = reading.output_size.images, reading.tensors
    rows = {index: heads[index].array.reshape(images, -1) for index in used}
    filled = (image for image in range(images) if not all(is_constant(one[image]) for one in rows.values()))
    found: list[Iterator[Contradiction]] = []
    faults = []
    for image in list(islice(filled, MOST_IMAGES)) or [0]:
        evidence = Evidence(reading.runs, pipeline._channels(), outputs, image)
        spoilt = (all_nan(f"head {index}") for index in used if _is_all_nan(rows[index][image]))
        if not only_sizes and (fault := next(chain(spoilt, not_a_number(evidence)), None)):
            faults.append(fault)
            continue
        found += [] if only_sizes else [pipeline._contradictions(evidence, bool(sizes))]
        found += [pipeline._size_contradictions(evidence, size) for size in sizes]
    if faults and not found:  # one bad frame among good ones says nothing of the set-up
        return faults[0]
    return next(chain(*found), None)


def _is_all_nan(values: Any) -> bool:
    return bool(np.isnan(values[0]) and np.isnan(values).all())


def _explained(pipeline: Examiner, outputs: Sequence[Output], sizes: Sequence[Size], found: Contradiction) -> str:
    keys, obstacle = _mended(pipeline, outputs, sizes, found.mends)
    if keys is not None:
        return f"{found.cause}. {_advice(keys, bool(sizes))}"
    if obstacle:
        return f"{found.cause}. Besides, {_stated(obstacle)}"
    return _stated(found._replace(otherwise=found.otherwise or _named(found.mends)))


def _stated(found: Contradiction) -> str:
    return found.cause + f"; {found.otherwise}" * bool(found.otherwise)


def _named(mends: Sequence[Keys]) -> str:
    return f"check {' and '.join(mends[0])}" if mends else ""


def _advice(keys: Keys, is_mapped: bool = False) -> str:
    stated = " and ".join(f"{name} = {json.dumps(value)}" for name, value in keys.items())
    names = ", with class_names to match" * ("num_classes" in keys)
    return f"Set {stated}{names}" + ", and make the geometry for that size" * (is_mapped and "input_size" in keys)


def _with(pipeline: Examiner, keys: Keys) -> Examiner:
    changes: dict[str, Any] = {"class_names": None, "classes": None, **keys}
    return replace(pipeline, **changes)


def _mended(
    pipeline: Examiner, outputs: Sequence[Output], sizes: Sequence[Size], mends: Sequence[Keys]
) -> tuple[Keys | None, Contradiction | None]:
    """The first of the mends that the outputs agree with, joined with any that it leads to; or else why not."""
    obstacle, waiting = None, [(keys, 0) for keys in mends]
    while waiting:
        keys, steps = waiting.pop(0)
        try:
            new_sizes = [keys["input_size"]] if sizes and "input_size" in keys else sizes
            found = _first_contradiction(_with(pipeline, keys), outputs, new_sizes)
        except ValueError:
            continue
        if not found:
            changed = {name: value for name, value in keys.items() if value != getattr(pipeline, name)}
            return changed or keys, None
        obstacle = obstacle if found.mends else found
        waiting[:0] = [({**keys, **more}, steps + 1) for more in found.mends if steps < MOST_STEPS]
    return None, obstacle


@np.errstate(all="ignore")
def misfit_advice(pipeline: Examiner, misfit: MisfitError, shapes: Sequence[Shape], outputs: Sequence[Output]) -> str:
    """What to add to the message about shapes that do not fit. The `outputs` are none, or real."""
    mends = [keys for keys in _misfit_mends(pipeline, misfit.classes) if _fits(pipeline, keys, shapes)]
    if outputs and (found := next(finished_rows(outputs, False), None)):
        return f". But {_stated(found)}"
    if outputs and _are_dense(outputs):
        keys, obstacle = _mended(pipeline, outputs, (), mends)
        return f". {_advice(keys)}" if keys else f". And {_stated(obstacle)}" if obstacle else ""
    if may_be_finished(shapes):
        return f". They may be {WHAT}; {REMEDY}. If not, check num_classes"
    if outputs:
        keys, obstacle = _mended(pipeline, outputs, (), mends)
        if keys is None:
            return f". And {_stated(obstacle)}" if obstacle else ""
        mends = [keys]
    if mends and misfit.classes == pipeline._classes + 1 and shapes[0][-1] > shapes[0][-2]:
        return f". If the channel too many is an angle, {ROTATED}; if not, check num_classes and any objectness"
    return f". {_advice(mends[0])}, if that describes the model" if mends else ""


def _are_dense(outputs: Sequence[Output]) -> bool:
    """As a network's are, and not a few values in a constant tensor."""
    flat = outputs[0].array.reshape(-1)
    return bool(np.count_nonzero(flat[1:] != flat[:-1]) > max(flat.size // 100, 500))


def _misfit_mends(pipeline: Examiner, classes: int | None) -> Iterator[Keys]:
    """Those that keep the number of classes come first. `classes` would fit if nothing else changed."""
    yield from ({name: value} for name, value in pipeline._alternatives().items())
    if classes is None:
        return
    if pipeline._extra_width:
        yield {"keypoints": 0, "extra_channels": 0}
        yield {"keypoints": 0, "extra_channels": 0, "num_classes": classes + pipeline._extra_width}
    for own in (pipeline._classes, 1):
        count = {"num_classes": own} if own != pipeline._classes else {}
        if classes - own == MASK_COEFFICIENTS and not count:
            yield {"extra_channels": pipeline.extra_channels + MASK_COEFFICIENTS}
        if classes - own == 3 * POSE_KEYPOINTS:
            yield count | {"keypoints": POSE_KEYPOINTS}
    yield {"num_classes": classes}


def _fits(pipeline: Examiner, keys: Keys, shapes: Sequence[Shape]) -> bool:
    try:
        _with(pipeline, keys)._fit(shapes)
    except ValueError:
        return False
    return True
