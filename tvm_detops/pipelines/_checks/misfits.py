"""Advice for heads whose shapes do not fit."""

from collections.abc import Iterator, Sequence

import numpy as np

from tvm_detops.pipelines._checks import examination
from tvm_detops.pipelines._checks.decoded import REMEDY, WHAT, finished_rows, may_be_finished
from tvm_detops.pipelines._checks.evidence import Keys, Output
from tvm_detops.pipelines._checks.examination import advice_for, in_words, mended, with_keys
from tvm_detops.pipelines._checks.scores import MASK_COEFFICIENTS, ROTATED
from tvm_detops.pipelines._files import load_pipeline, presets
from tvm_detops.pipelines._reading import Reader, is_capturing, is_constant, on_host
from tvm_detops.pipelines._runs import MisfitError
from tvm_detops.runtime.tensors import Shape, Tensor

POSE_KEYPOINTS = 17


@np.errstate(all="ignore")
def misfit_advice(pipeline: Reader, misfit: MisfitError, shapes: Sequence[Shape], heads: Sequence[Tensor]) -> str:
    """What to add to the message about shapes that do not fit. Any `heads` count only if they are not constant."""
    arrays = [] if pipeline._other_tensors or is_capturing(heads) else on_host(heads)
    outputs = [] if all(map(is_constant, arrays)) else examination.outputs_of(pipeline, heads, arrays)
    if outputs and (found := next(finished_rows(outputs, False), None)):
        return f". But {in_words(found)}"
    is_dense = bool(outputs) and _are_dense(outputs)
    if may_be_finished(shapes) and not is_dense:
        return f". They may be {WHAT}; {REMEDY}. If not, check num_classes"
    names = ", ".join(
        name for name, path in presets().items() if _takes(load_pipeline(path), shapes, outputs, is_dense)
    )
    hint = f". If one of these presets names your model, start from it: {names}" if names else ""
    mends = [keys for keys in _misfit_mends(pipeline, misfit.classes) if _takes(pipeline, shapes, keys=keys)]
    keys, remaining = mended(pipeline, outputs, (), mends, is_dense) if outputs else (next(iter(mends), None), None)
    if keys is None:
        general = ". Check the family and num_classes" if mends else ""
        return hint or (f". And {in_words(remaining)}" if remaining else general)
    if is_dense:
        # A class count can be made to fit nearly any heads, so a preset that fits as it is comes first.
        only_recounts = "num_classes" in keys and keys.keys() <= {"num_classes", "activated"}
        return hint if hint and only_recounts else f". {advice_for(keys)}{hint}"
    if misfit.classes == pipeline._classes + 1 and len(shapes[0]) < 4 and shapes[0][-1] > shapes[0][-2]:
        return f". If the channel too many is an angle, {ROTATED}; if not, check num_classes and any objectness{hint}"
    return f". {advice_for(keys)}, if that describes the model{hint}"


def _are_dense(outputs: Sequence[Output]) -> bool:
    """As a network's are, and not a few values in a constant tensor."""
    flat = outputs[0].array.reshape(-1)
    return bool(np.count_nonzero(flat[1:] != flat[:-1]) > max(flat.size // 100, 500))


def _misfit_mends(pipeline: Reader, classes: int | None) -> Iterator[Keys]:
    """Those that keep the number of classes come first. `classes` would fit if nothing else changed."""
    yield from pipeline._alternatives()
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


def _takes(
    pipeline: Reader,
    shapes: Sequence[Shape],
    outputs: Sequence[Output] = (),
    is_dense: bool = False,
    keys: Keys | None = None,
) -> bool:
    try:
        with_keys(pipeline, keys or {})._fit(shapes)
    except ValueError:
        return False
    if not outputs:
        return True
    images = examination.images_of(pipeline, outputs)
    is_plausible = not is_dense or examination.seems_trained(pipeline, images)
    return is_plausible and not examination.first_contradiction(pipeline, images, ())
