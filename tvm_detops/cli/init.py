"""detops init"""

import shlex
from pathlib import Path

import click

from tvm_detops.cli.shared import FILE, print_table
from tvm_detops.pipelines._presets import presets
from tvm_detops.spec.errors import suggestion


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
    if preset not in texts:
        # A model that shares another's preset is named only in its title.
        titled = [name for name in names if preset.lower() in texts[name].splitlines()[0].lower().split()]
        if not titled or not preset.lower().startswith("yolo"):
            raise ValueError(f"no preset is called {preset!r}; {suggestion(preset, names)}")
        texts[preset] = texts[titled[0]]
    file = file or Path(f"{preset}.toml")
    try:
        with file.open("w" if force else "x", encoding="utf-8") as stream:
            stream.write(texts[preset])
    except FileExistsError:
        raise ValueError(f"{file} exists; name another file, or overwrite it with --force") from None
    click.echo(f"wrote {file}; check its classes and input size against your model's")
    click.echo('Next, save the tensors that it lists with np.savez("heads.npz", *tensors), and run:')
    click.echo(f"  detops detect {shlex.quote(str(file))} heads.npz --picture picture.jpg --draw detections.png")
