"""Reading outputs by a pipeline's keys, or by others in their place, to see whether they agree."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import chain, islice
from typing import Any

from tvm_detops.ops._inputs import Quantized, unwrapped
from tvm_detops.pipelines._checks.evidence import Checks, Contradiction, Evidence, Keys, Output, Size
from tvm_detops.pipelines._checks.scores import SLACK, not_a_number
from tvm_detops.pipelines._reading import Reader, is_constant
from tvm_detops.runtime.calls import inputs_of
from tvm_detops.runtime.tensors import Shape, Tensor

MOST_IMAGES = 4  # of a batch
MOST_STEPS = 4  # from one mend to the next


def checks_of(pipeline: Reader) -> Checks:
    module, name = pipeline._CHECKS.split(".")
    checks: Checks = getattr(import_module(f"{__package__}.{module}"), name)
    return checks


def seems_trained(pipeline: Reader, images: Sequence[Evidence]) -> bool:
    return any(checks_of(pipeline).seems_trained(pipeline, evidence) for evidence in images)


def outputs_of(pipeline: Reader, tensors: Sequence[Tensor], arrays: Sequence[Any]) -> list[Output]:
    """`arrays` are the tensors' values on the host."""
    read = [
        pipeline._converted(Quantized(array, one.scale, one.zero_point) if isinstance(one, Quantized) else array, index)
        for index, (one, array) in enumerate(zip(tensors, arrays, strict=True))
    ]
    types = [pipeline._with_scale(one) for one in inputs_of(read) if one]
    return [
        Output(unwrapped(one), given, known.scale or None, known.zero_point)
        for one, given, known in zip(read, arrays, types, strict=True)
    ]


def images_of(pipeline: Reader, outputs: Sequence[Output]) -> list[Evidence]:
    """The first few that are not constant, or else the first."""
    reading = pipeline._fit([head.array.shape for head in outputs[: len(outputs) - pipeline._other_tensors]])
    images = reading.images
    rows = [outputs[index].array.reshape(images, -1) for index in reading.tensors]
    filled = (image for image in range(images) if not all(is_constant(one[image]) for one in rows))
    chosen = list(islice(filled, MOST_IMAGES)) or [0]
    return [Evidence(reading.runs, pipeline._channels(), outputs, image) for image in chosen]


def first_contradiction(
    pipeline: Reader, images: Sequence[Evidence], sizes: Sequence[Size], only_sizes: bool = False
) -> Contradiction | None:
    found: list[Iterator[Contradiction]] = []
    checks, faults = checks_of(pipeline), []
    for evidence in images:
        if not only_sizes and (fault := next(not_a_number(evidence), None)):
            faults.append(fault)
            continue
        evidence.is_mapped = bool(sizes)
        is_trusted = pipeline.check == "faults" and _is_in_range(pipeline, evidence)
        if not (only_sizes or is_trusted):
            found += [_reshaped(pipeline, evidence), checks.contradictions(pipeline, evidence)]
        doubted = (size for size in sizes if not (is_trusted and tuple(size) == pipeline.input_size))
        found += [checks.size_contradictions(pipeline, evidence, size) for size in doubted]
    if faults and len(faults) == len(images):  # one bad frame among good ones says nothing of the set-up
        return faults[0]
    return next(chain(*found), None)


def _is_in_range(pipeline: Reader, evidence: Evidence) -> bool:
    """A row's score has the role of an objectness, and its class is a number."""
    scores = evidence.sample("classes")
    if "objectness" in evidence.runs[0].places:
        if not (scores < pipeline._classes).all():
            return False
        scores = evidence.sample("objectness")
    return bool(((scores >= -SLACK) & (scores <= 1 + SLACK)).all())


def _reshaped(pipeline: Reader, evidence: Evidence) -> Iterator[Contradiction]:
    """Memory that reads as a trained network's only with the channels at the other end."""
    checks = checks_of(pipeline)
    places = evidence.runs[0].places
    # Scores in a tensor of their own are loud only in a crowd, which a reshape may well seem to thin out.
    if places["classes"].tensor != places["boxes"].tensor or not checks.has_cells:
        return
    if not evidence.is_dense("classes") or checks.seems_trained(pipeline, evidence):
        return
    count = len(evidence.outputs) - pipeline._other_tensors
    heads, others = evidence.outputs[:count], evidence.outputs[count:]
    reading = pipeline._fit([head.array.shape for head in heads])
    shapes = [_other_layout(shape, reading.channels_first) for shape in reading.shapes]
    turned = [head._replace(array=head.array.reshape(shape)) for head, shape in zip(heads, shapes, strict=True)]
    other = with_keys(pipeline, {"layout": "nhwc" if reading.channels_first else "nchw"})
    with suppress(ValueError):
        again = Evidence(other._fit(shapes).runs, other._channels(), [*turned, *others], evidence.image)
        if (
            checks.seems_trained(other, again)
            and again.is_smooth
            and again.channel_spread > evidence.channel_spread
            and not next(checks.contradictions(other, again), None)
        ):
            yield Contradiction(
                f"the values lie in memory as a head of the shape {shapes[0]} does, and not as {reading.shapes[0]}",
                otherwise="pass the heads in the model's own layout: to change it, transpose and do not reshape",
            )


def _other_layout(shape: Shape, channels_first: bool) -> Shape:
    if len(shape) == 5:
        return shape[0], shape[1] * shape[4], *shape[2:4]
    return (*shape[:1], *shape[2:], *shape[1:2]) if channels_first else (*shape[:1], *shape[1:][-1:], *shape[1:-1])


def with_keys(pipeline: Reader, keys: Keys) -> Reader:
    changes: dict[str, Any] = {"class_names": None, "classes": None, **keys}
    return replace(pipeline, **changes)


def mended(
    pipeline: Reader, outputs: Sequence[Output], sizes: Sequence[Size], mends: Sequence[Keys], is_guess: bool = False
) -> tuple[Keys | None, Contradiction | None]:
    """The first of the mends that the outputs agree with, joined with any that it leads to; or else why not.

    A guess needs more than no contradiction: under it, the outputs must look like a trained network's.
    """
    remaining, waiting = None, [(keys, 0) for keys in mends]
    while waiting:
        keys, steps = waiting.pop(0)
        try:
            new_sizes = [keys["input_size"]] if sizes and "input_size" in keys else sizes
            images = images_of(changed_pipeline := with_keys(pipeline, keys), outputs)
            found = first_contradiction(changed_pipeline, images, new_sizes)
        except ValueError:
            continue
        if not found and is_guess and not seems_trained(changed_pipeline, images):
            continue
        if not found:
            changed = {name: value for name, value in keys.items() if value != getattr(pipeline, name)}
            return changed or keys, None
        remaining = remaining if found.mends else found
        waiting[:0] = [({**keys, **more}, steps + 1) for more in found.mends if steps < MOST_STEPS]
    return None, remaining
