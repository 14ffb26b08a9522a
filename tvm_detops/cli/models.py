"""The models that `--pipeline` names, and those that it once named, as the C headers that a bundle should hold."""

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from tvm_detops.compiler.build import PARTS, locked, object_file
from tvm_detops.compiler.c.files import Source, digest
from tvm_detops.compiler.c.model import header_name, model_header
from tvm_detops.compiler.c.text import identifier
from tvm_detops.pipelines import load_pipeline
from tvm_detops.pipelines._archives import read_heads
from tvm_detops.pipelines._fixed_call import fixed_call, usual_heads
from tvm_detops.pipelines._grids import GridPipeline
from tvm_detops.pipelines._pipeline import Pipeline
from tvm_detops.spec import places
from tvm_detops.spec.files import publish
from tvm_detops.spec.fixed_call import FixedCall, Head
from tvm_detops.spec.variants import Variant, exact

RECORD = "models.json"
_SAMPLE = "with the present model's outputs as numpy.savez writes them"


class Export(NamedTuple):
    """What a file said of the model that gave a sample. Another export's outputs may fit the file just as well."""

    input_size: tuple[int, ...] | None
    header_size: tuple[int, ...] | None  # which differs if the sample's grids do
    zero_points: tuple[int, ...]


class Model(NamedTuple):
    file: str
    heads: list[Head] | None  # as `--heads` gave them
    export: Export | None = None  # an older record has none


def named_models(pipelines: Sequence[Path], heads_files: Sequence[Path] = ()) -> dict[str, Model]:
    """By the name that their functions start with."""
    if heads_files and len(heads_files) != len(pipelines):
        raise ValueError(f"give one --heads for each --pipeline, not {len(heads_files)} for {len(pipelines)}")
    models: dict[str, Model] = {}
    for index, path in enumerate(pipelines):
        heads, export, name, file = None, None, identifier(path.stem), str(path.absolute())
        if heads_files:
            pipeline, arrays = load_pipeline(path), read_heads(heads_files[index])
            heads = [Head(array.dtype.name, array.shape) for array in arrays]
            try:
                export = _export(pipeline, fixed_call(pipeline, heads, arrays))
            except ValueError as error:
                raise ValueError(f"{heads_files[index]} does not fit {path}: {error}") from None
        if name in models and not path.samefile(models[name].file):
            raise ValueError(f"{models[name].file} and {file} would both write {header_name(name)}; rename one")
        models[name] = Model(file, heads, export)
    return models


class ModelHeaders:
    """For one bundle. A model whose file has gone keeps the header that it has."""

    def __init__(self, bundle: Path, named: dict[str, Model]) -> None:
        self._bundle, self._models = bundle, _read_record(bundle)
        for name, model in named.items():
            known = self._models.get(name)
            if model.heads or not known or Path(known.file).resolve() != Path(model.file).resolve():
                self._models[name] = model
        self.sources: dict[str, Source | None] = {}
        self.variants: list[Variant] = []
        self.heads: dict[str, str] = {}  # what each header takes, in words
        self.notes: list[str] = []
        self.refusals: list[str] = []  # for a broken file or a stale sample, whose header goes
        for name, model in self._models.items():
            if Path(model.file).is_file():
                self._add(name, model, is_named=name in named)

    def _add(self, name: str, model: Model, is_named: bool) -> None:
        path, header = Path(model.file), header_name(name)
        self.sources[header] = None
        try:
            pipeline = load_pipeline(path)
        except ValueError as error:
            self.refusals.append(f"no C header for {path.name}: {error}")
            return
        try:
            call = self._sampled_call(name, pipeline) if model.heads else fixed_call(pipeline, usual_heads(pipeline))
        except ValueError as error:
            if model.heads:
                self.refusals.append(
                    f"no C header for {path.name}, which has changed since its --heads sample was given: {error}. Undo "
                    f"that, or build with --pipeline {shlex.quote(model.file)} --heads FILE.npz, {_SAMPLE}"
                )
            elif is_named or (self._bundle / header).exists():
                self.notes.append(f"no C header for {path.name}: {error}. For one, add --heads FILE.npz, {_SAMPLE}")
            return
        code = [places.digest_files(sorted((places.PACKAGE / part).rglob("*.py"))) for part in ("ops", "pipelines")]
        read = path.name, path.read_bytes(), pipeline, call.class_names  # the file may take these from others
        recipe = digest(read, call.heads, code, places.source_digest())
        self.sources[header] = Source(recipe, lambda: model_header(name, path.name, call).encode())
        self.variants.append(_variant(pipeline._variant(), call))
        self.heads[header] = ", ".join(map(str, call.heads)) + "; for others, give --heads" * (not model.heads)

    def _sampled_call(self, name: str, pipeline: Pipeline) -> FixedCall:
        """Raises `ValueError` if the remembered sample may be of another export than the file now describes."""
        model = self._models[name]
        then = model.export or self._export_of_older_record(name, pipeline)
        self._models[name] = model._replace(export=then)
        call = fixed_call(pipeline, model.heads or ())
        now = _export(pipeline, call)
        grids_agree = isinstance(pipeline, GridPipeline) and now.header_size == now.input_size
        if now.input_size and not grids_agree:
            if now.input_size != then.input_size:
                was = list(then.input_size) if then.input_size else "not given"
                raise ValueError(f"input_size is {list(now.input_size)}, and was {was}")
            if now.header_size != then.header_size:
                raise ValueError(f"its strides now make the sample's input {list(now.header_size or ())}")
        points = now.zero_points
        types_agree = call.storage == "q8" and any(not 0 <= point <= 127 for point in points)
        if points and points != then.zero_points and not types_agree:
            raise ValueError(f"quantization has new zero points, so the heads may no longer be {call.heads[0].dtype}")
        self._models[name] = model._replace(export=now)
        return call

    def _export_of_older_record(self, name: str, pipeline: Pipeline) -> Export:
        """Its header has the size. A file with grids may give another, for which the bundle then has a variant."""
        header = self._bundle / header_name(name)
        text = header.read_text() if header.is_file() else ""
        size = tuple(map(int, re.findall(r"^#define \w+_INPUT_(?:WIDTH|HEIGHT) (\d+)$", text, re.MULTILINE))) or None
        is_as_built = isinstance(pipeline, GridPipeline) and object_file(self._bundle, pipeline._variant()).is_file()
        return Export(_size(pipeline.input_size) if is_as_built else size, size, _zero_points(pipeline))

    def remember(self) -> None:
        if self._models and self._models != _read_record(self._bundle):
            with locked(self._bundle):
                publish(self._bundle / PARTS / RECORD, json.dumps(self._models).encode())


def _export(pipeline: Pipeline, call: FixedCall) -> Export:
    return Export(_size(pipeline.input_size), _size(call.input_size), _zero_points(pipeline))


def _size(size: Sequence[int] | None) -> tuple[int, ...] | None:
    return tuple(size) if size else None


def _zero_points(pipeline: Pipeline) -> tuple[int, ...]:
    return tuple(zero_point for _, zero_point in pipeline.quantization or ())


def _read_record(bundle: Path) -> dict[str, Model]:
    try:
        return msgspec.convert(json.loads((bundle / PARTS / RECORD).read_bytes()), dict[str, Model])
    except (OSError, ValueError):
        return {}


def _variant(usual: Variant, call: FixedCall) -> Variant:
    """The file's own if it serves, since tuning logs go by its name."""
    sizes = {name: call.settings[name] for name in ("classes", "anchors")}
    if usual.kernel == call.kernel and usual.accepts(sizes):
        return usual
    return exact(call.kernel, f"c{sizes['classes']}_a{sizes['anchors']}", **sizes)
