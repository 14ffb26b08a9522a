"""The pipeline files that come with the package."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tvm_detops.pipelines._files import load_pipeline
from tvm_detops.runtime.tensors import Shape


def presets() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).with_name("presets").glob("*.toml")))


def presets_that_fit(shapes: Sequence[Shape]) -> list[str]:
    names = []
    for name, path in presets().items():
        with suppress(ValueError):
            load_pipeline(path).output_shapes(*shapes)
            names.append(name)
    return names
