"""pdjax convert."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from pdjax.cli.common import Overwrite
from pdjax.utils.atomic import check_output_path


def convert(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="Contains net and est_net, each as .pth or .npz.")
    ],
    file: Annotated[Path, Argument(metavar="FILE", help="The safetensors file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Convert the checkpoints of the pixel-shuffle paper's authors to a pdjax model."""
    from pdjax import save
    from pdjax.serialization.pytorch_import import import_pytorch_model

    check_output_path(file, overwrite)
    save(import_pytorch_model(directory), file)
