"""detops init"""

import re
import shlex
from pathlib import Path

import click

from tvm_detops.cli.console import FILE, print_table
from tvm_detops.pipelines._files import presets
from tvm_detops.runtime.suggestions import suggestion

# Models that share a preset with another: every size of one version, and YOLO11 with YOLOv8.
_SHARED = {
    r"yolov?(?:8|11)[nsmlx]?": "yolov8",
    r"yolov?5[nsmlx]?": "yolov5",
    r"yolov7x": "yolov7",
    r"yolox-[smlx]": "yolox",
}


@click.command()
@click.argument("preset", required=False)
@click.argument("file", type=FILE, required=False)
@click.option("--force", is_flag=True, help="Overwrite FILE if it exists.")
def init(preset: str | None, file: Path | None, force: bool) -> None:
    """Write a commented pipeline file for a standard model.

    FILE is PRESET.toml by default. With no PRESET, it lists them.
    """
    texts = {name: path.read_text(encoding="utf-8") for name, path in presets().items()}
    names = sorted(texts)
    if preset is None:
        print_table(["preset", "for"], [[name, texts[name].splitlines()[0].removeprefix("# ")] for name in names])
        click.echo("\nTo write one: detops init PRESET [FILE]")
        return
    text = texts[_preset_for(preset, names)]
    file = file or Path(f"{preset}.toml")
    try:
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise ValueError(f"{file} exists; name another file, or overwrite it with --force") from None
    click.echo(f"wrote {file}; check its classes and input size against your model's")
    click.echo('Next, save the tensors that it lists with np.savez("heads.npz", *tensors), and run:')
    click.echo(f"  detops detect {shlex.quote(str(file))} heads.npz --picture picture.jpg --draw detections.png")


def _preset_for(model: str, names: list[str]) -> str:
    name = model.lower()
    for pattern, shared in _SHARED.items():
        name = re.sub(rf"^{pattern}(?=-|$)", shared, name)
    if name in names:
        return name
    # Another YOLO is near in spelling, but its preset may take the same shapes and decode them wrongly.
    yolos, others = [one for one in names if "yolo" in one], [one for one in names if "yolo" not in one]
    remedy = f"choose from {', '.join(yolos)}" if "yolo" in name else suggestion(name, others)
    raise ValueError(f"no preset is called {model!r} (`detops init` lists the models that each is for); {remedy}")
