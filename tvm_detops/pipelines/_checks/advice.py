"""What a refusal advises: other presets, and other keys. Each is advised only if the outputs agree with it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from tvm_detops.pipelines._anchor_free import DflPipeline, _AnchorFree
from tvm_detops.pipelines._checks.boxes import FEWEST_OF_A_GRID
from tvm_detops.pipelines._checks.evidence import Contradiction, Keys, Output, Size, swapped
from tvm_detops.pipelines._checks.finished import WHAT, finished_rows, may_be_finished
from tvm_detops.pipelines._checks.flattened import sizes_with_cells
from tvm_detops.pipelines._checks.scores import MASK_COEFFICIENTS
from tvm_detops.pipelines._checks.trial import (
    checks_of,
    first_contradiction,
    images_of,
    mended,
    seems_trained,
    with_keys,
)
from tvm_detops.pipelines._files import preset_pipelines
from tvm_detops.pipelines._pipeline import GridPipeline
from tvm_detops.pipelines._presets import names_of
from tvm_detops.pipelines._reading import Reader
from tvm_detops.pipelines._rows import RowsPipeline
from tvm_detops.pipelines._runs import MisfitError, without
from tvm_detops.runtime.tensors import Shape

POSE_KEYPOINTS = 17
_OWN_KEYS = ("num_classes", "input_size")  # in which a model that someone trained differs from its preset


def for_contradiction(pipeline: Reader, outputs: Sequence[Output], sizes: Sequence[Size], found: Contradiction) -> str:
    if not found.may_be_misread:
        return _explained(found, [])
    keys, remaining = mended(pipeline, outputs, sizes, found.mends)
    shapes = [output.array.shape for output in outputs]
    # If only the geometry is wrong, no preset mends it but one for another size.
    is_misread = not sizes or first_contradiction(pipeline, images_of(pipeline, outputs), ())
    is_resized = keys and "input_size" in keys and tuple(keys["input_size"]) != pipeline.input_size
    presets = _fitting_presets(pipeline, shapes, outputs, not is_misread) if is_misread or is_resized else []
    if keys is not None:
        return f"{found.cause}{_presets_or(presets, _setting(keys, bool(sizes)))}"
    presets = presets or (_adapted_presets(shapes, outputs) if is_misread else [])
    if remaining:
        return f"{found.cause}. Besides, {_explained(remaining, presets)}"
    suspects = f"check {' and '.join(found.mends[0])}" if found.mends else ""
    return _explained(found._replace(otherwise=found.otherwise or suspects), presets)


def for_misfit(pipeline: Reader, misfit: MisfitError, shapes: Sequence[Shape], outputs: Sequence[Output]) -> str:
    if segmenting := _segmentation_presets(shapes, outputs):
        return _presets_or(segmenting)
    presets, is_dense = _fitting_presets(pipeline, shapes, outputs), _are_dense(outputs)
    if not isinstance(pipeline, RowsPipeline):
        if outputs and (found := next(finished_rows(outputs, False), None)):
            return f". But {_explained(found, presets)}"
        if may_be_finished(shapes) and not is_dense:
            return f". They may be {WHAT}{_presets_or(presets, 'check the family and num_classes')}"
    mends = [keys for keys in _misfit_mends(pipeline, misfit.classes, shapes) if _takes(pipeline, keys, shapes)]
    keys, remaining = mended(pipeline, outputs, (), mends, is_dense) if outputs else (next(iter(mends), None), None)
    if keys is None:
        general = ". Check the family and num_classes" if mends else ""
        hint = _presets_or(presets or _adapted_presets(shapes, outputs))
        return hint or (f". And {_explained(remaining, [])}" if remaining else general)
    if is_dense:
        # A class count can be made to fit nearly any heads, so it gives way to a preset that fits as it is.
        only_recounts = "num_classes" in keys and keys.keys() <= {"num_classes", "activated"}
        return _presets_or(presets, "" if presets and only_recounts else _setting(keys))
    if misfit.classes == pipeline._classes + 1 and len(shapes[0]) < 4 and shapes[0][-1] > shapes[0][-2]:
        doubt = "check num_classes and any objectness; the preset yolov8-obb reads the channel too many as an angle"
        return _presets_or(presets, doubt)
    return _presets_or(presets, f"{_setting(keys)}, if that describes the model")


def fit_a_preset(shapes: Sequence[Shape]) -> bool:
    """As its heads, with no prototypes among them."""
    return any(misfit is None for _, _, misfit in _presets_for(shapes))


def _explained(found: Contradiction, presets: Sequence[str]) -> str:
    if presets:
        return f"{found.cause}{_presets_or(presets, found.otherwise)}"
    return f"{found.cause}; {found.otherwise}" if found.otherwise else found.cause


def _presets_or(presets: Sequence[str], remedy: str = "") -> str:
    """Presets come first, since they also have the keys that outputs cannot show."""
    if not presets:
        return remedy and f". {remedy[0].upper()}{remedy[1:]}"
    otherwise = remedy and f". If none does, {remedy}"
    return f". If one of these presets names your model, start from it: {', '.join(presets)}{otherwise}"


def _stated(keys: Keys) -> str:
    return " and ".join(f"{name} = {json.dumps(value)}" for name, value in keys.items() if value is not None)


def _setting(keys: Keys, is_mapped: bool = False) -> str:
    stated = _stated(keys)
    if gone := " and ".join(name for name, value in keys.items() if value is None):
        stated = f"{stated}, and leave out {gone}" if stated else ""
    names = ", with class_names to match" if "num_classes" in keys else ""
    geometry = ", and make any Geometry for that size" if is_mapped and "input_size" in keys else ""
    return f"set {stated}{names}{geometry}" if stated else f"leave out {gone}"


def _fitting_presets(
    pipeline: Reader, shapes: Sequence[Shape], outputs: Sequence[Output], needs_size: bool = False
) -> list[str]:
    """As they are, or with the pipeline's own classes or size. Those for another size are a last resort."""
    fitting: dict[bool, dict[str, str]] = {True: {}, False: {}}
    is_dense, own = _are_dense(outputs), {key: value for key in _OWN_KEYS if (value := getattr(pipeline, key))}
    for name, preset, _ in _presets_for(shapes):
        differing = [key for key, value in own.items() if value != getattr(preset, key)]
        for chosen in (one for count in range(len(differing) + 1) for one in combinations(differing, count)):
            if _takes(preset, keys := {key: own[key] for key in chosen}, shapes, outputs, is_dense):
                has_size = not outputs or _has_size(with_keys(preset, keys), outputs)
                fitting[has_size].setdefault(name, _spelt(name, f"your {' and '.join(keys)}" if keys else ""))
                if has_size:
                    break
    return list((fitting[True] if needs_size else fitting[True] or fitting[False]).values())


def _segmentation_presets(shapes: Sequence[Shape], outputs: Sequence[Output]) -> list[str]:
    """Those that take all tensors but one, which has the shape of prototypes."""
    names = []
    for position, shape in enumerate(shapes):
        if len(shapes) < 2 or len(shape) != 4 or MASK_COEFFICIENTS not in (shape[1], shape[3]):
            continue
        heads, values = without(shapes, position), without(outputs, position)
        names += [
            _spelt(name, "")
            for name, preset in preset_pipelines().items()
            if preset.masks and _takes(preset, {}, heads, values, _are_dense(values))
        ]
    return list(dict.fromkeys(names))


def _presets_for(shapes: Sequence[Shape]) -> Iterator[tuple[str, Reader, MisfitError | None]]:
    """Those that take so many tensors with so many axes, and why they may still not fit."""
    for name, preset in preset_pipelines().items():
        try:
            preset._fit(shapes)
        except MisfitError as misfit:
            if misfit.fitting:
                yield name, preset, misfit
        except ValueError:
            continue
        else:
            yield name, preset, None


def _has_size(pipeline: Reader, outputs: Sequence[Output]) -> bool:
    if isinstance(pipeline, GridPipeline) or not pipeline.input_size:  # its heads may have any
        return True
    return not first_contradiction(pipeline, images_of(pipeline, outputs), [pipeline.input_size], only_sizes=True)


def _spelt(preset: str, changes: str) -> str:
    return " or ".join(names_of(preset)) + (changes and f" (with {changes})")


def _adapted_presets(shapes: Sequence[Shape], outputs: Sequence[Output]) -> list[str]:
    """Those that take a network's outputs with the fewest changes to their classes, size, grouping or units."""
    adapted, allowed = {}, {*_OWN_KEYS, "grouped_by", "box_units"}
    for name, preset, misfit in _presets_for(shapes) if _are_dense(outputs) else ():
        mends: Iterable[Keys] = _misfit_mends(preset, misfit.classes, shapes) if misfit else [{}]
        fitting = [keys for keys in mends if keys.keys() <= allowed and _takes(preset, keys, shapes)]
        keys, _ = mended(preset, outputs, (), fitting, is_guess=True)
        if keys and keys.keys() <= allowed:
            adapted[name] = keys
    fewest = min(map(len, adapted.values()), default=0)
    return [_spelt(name, _stated(keys)) for name, keys in adapted.items() if len(keys) == fewest]


def _are_dense(outputs: Sequence[Output]) -> bool:
    """As a network's are, and not a few values in a constant tensor."""
    flat = outputs[0].array.reshape(-1) if outputs else np.empty(0)
    changes = np.count_nonzero(flat[1:] != flat[:-1])
    return bool(changes > max(flat.size // 100, 500) or changes > max(0.9 * flat.size, 150))


def _misfit_mends(pipeline: Reader, classes: int | None, shapes: Sequence[Shape]) -> Iterator[Keys]:
    """Those that keep the number of classes come first. `classes` would fit if nothing else changed."""
    yield from pipeline._alternatives()
    if isinstance(pipeline, RowsPipeline):
        yield from ({"extra_channels": MASK_COEFFICIENTS}, {"keypoints": POSE_KEYPOINTS})
        yield {"keypoints": 0, "extra_channels": 0}
    if isinstance(pipeline, DflPipeline):
        yield from ({"anchors_per_cell": count} for count in (1, 2))
        yield from [{"parts": swapped(pipeline.parts, "boxes", "classes")}] if pipeline.parts else []
    if classes is None:
        if isinstance(pipeline, _AnchorFree):
            yield from ({"input_size": size} for size in sizes_with_cells(pipeline, shapes))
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


def _takes(
    pipeline: Reader, keys: Keys, shapes: Sequence[Shape], outputs: Sequence[Output] = (), is_dense: bool = False
) -> bool:
    try:
        pipeline = with_keys(pipeline, keys) if keys else pipeline
        anchors = pipeline._fit(shapes).anchors
    except ValueError:
        return False
    if anchors > FEWEST_OF_A_GRID and not checks_of(pipeline).has_cells:
        return False
    if not outputs:
        return True
    images = images_of(pipeline, outputs)
    is_plausible = not is_dense or seems_trained(pipeline, images)
    return is_plausible and not first_contradiction(pipeline, images, ())
