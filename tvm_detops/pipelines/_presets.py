"""The pipeline files that come with the package."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tvm_detops.pipelines._files import load_pipeline
from tvm_detops.runtime.tensors import Tensor


def presets() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).with_name("presets").glob("*.toml")))


def presets_that_fit(heads: Sequence[Tensor]) -> list[str]:
    """Those that have these shapes, and that the values do not contradict."""
    names = []
    for name, path in presets().items():
        with suppress(ValueError, TypeError):
            (pipeline := load_pipeline(path)).output_shapes(*(head.shape for head in heads))
            pipeline._examine_once(set(), heads, None)
            names.append(name)
    return names
