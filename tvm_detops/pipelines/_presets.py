"""The pipeline files that come with the package."""

from pathlib import Path


def presets() -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in Path(__file__).with_name("presets").glob("*.toml")))
