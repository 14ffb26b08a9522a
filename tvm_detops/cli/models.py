"""The models that `--pipeline` names, and those that it once named, as the C headers that a bundle should hold."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from tvm_detops.compiler.build import PARTS, locked
from tvm_detops.compiler.c.files import Source, digest
from tvm_detops.compiler.c.model import header_name, model_header
from tvm_detops.compiler.c.text import identifier
from tvm_detops.pipelines import load_pipeline
from tvm_detops.pipelines._archives import read_heads
from tvm_detops.pipelines._fixed_call import fixed_call, usual_heads
from tvm_detops.spec import places
from tvm_detops.spec.files import publish
from tvm_detops.spec.fixed_call import FixedCall, Head
from tvm_detops.spec.variants import Variant, exact

RECORD = "models.json"


class Model(NamedTuple):
    file: str
    heads: list[Head] | None  # as `--heads` gave them


def named_models(pipelines: Sequence[Path], heads_files: Sequence[Path] = ()) -> dict[str, Model]:
    """By the name that their functions start with."""
    if heads_files and len(heads_files) != len(pipelines):
        raise ValueError(f"give one --heads for each --pipeline, not {len(heads_files)} for {len(pipelines)}")
    models: dict[str, Model] = {}
    for index, path in enumerate(pipelines):
        heads, name, file = None, identifier(path.stem), str(path.absolute())
        if heads_files:
            pipeline = load_pipeline(path)
            heads = [Head(array.dtype.name, array.shape) for array in read_heads(heads_files[index])]
            try:
                fixed_call(pipeline, heads)
            except ValueError as error:
                raise ValueError(f"{heads_files[index]} does not fit {path}: {error}") from None
        if name in models and not path.samefile(models[name].file):
            raise ValueError(f"{models[name].file} and {file} would both write {header_name(name)}; rename one")
        models[name] = Model(file, heads)
    return models


class ModelHeaders:
    """For one bundle. A model whose file has gone keeps the header that it has."""

    def __init__(self, bundle: Path, named: dict[str, Model]) -> None:
        self._bundle, self._models = bundle, _read_record(bundle)
        for name, model in named.items():
            if model.heads or name not in self._models or self._models[name].file != model.file:
                self._models[name] = model
        self.sources: dict[str, Source | None] = {}
        self.variants: list[Variant] = []
        self.heads: dict[str, str] = {}  # what each header takes, in words
        self.notes: list[str] = []
        for name, model in self._models.items():
            if Path(model.file).is_file():
                self._add(name, model, is_named=name in named)

    def _add(self, name: str, model: Model, is_named: bool) -> None:
        path, header = Path(model.file), header_name(name)
        try:
            pipeline = load_pipeline(path)
            call = fixed_call(pipeline, model.heads or usual_heads(pipeline))
        except ValueError as error:
            self.sources[header] = None
            if is_named or (self._bundle / header).exists():
                self.notes.append(
                    f"no C header for {path.name}: {error}. For one, add --heads FILE.npz, with the model's outputs "
                    "as numpy.savez writes them"
                )
            return
        code = [places.digest_files(sorted((places.PACKAGE / part).rglob("*.py"))) for part in ("ops", "pipelines")]
        recipe = digest(path.name, path.read_bytes(), call.heads, code, places.source_digest())
        self.sources[header] = Source(recipe, lambda: model_header(name, path.name, call).encode())
        self.variants.append(_variant(pipeline._variant(), call))
        self.heads[header] = ", ".join(map(str, call.heads)) + "; for others, give --heads" * (not model.heads)

    def remember(self) -> None:
        if self._models and self._models != _read_record(self._bundle):
            with locked(self._bundle):
                publish(self._bundle / PARTS / RECORD, json.dumps(self._models).encode())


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
