"""pdjax export."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pdjax.cli.common import Imports, Overwrite, import_modules
from pdjax.utils.atomic import check_output_path


def export(
    source: Annotated[
        str, Argument(metavar="DIR", help="A training directory, or DIR/checkpoints/STEP.")
    ],
    file: Annotated[Path, Argument(metavar="FILE", help="The safetensors file to write.")],
    half: Annotated[bool, Option("--half", help="Store float16, at half the size.")] = False,
    imports: Imports = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a trained model's averaged weights and its config to one file."""
    from pdjax import load, save

    import_modules(imports)
    check_output_path(file, overwrite)
    save(load(source), file, half=half)
