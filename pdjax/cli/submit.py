"""pdjax evaluate --submit."""

from pathlib import Path
from typing import TYPE_CHECKING

from pdjax.errors import InputError
from pdjax.utils.text import print_message

if TYPE_CHECKING:
    from pdjax.evaluation.scoring import DenoiseFunction


def write_submission(
    data: str, denoisers: "list[DenoiseFunction]", output_directory: Path, overwrite: bool
) -> None:
    """Writes the files that the benchmark `data`, dnd:DIR or sidd:DIR, accepts."""
    from pdjax.evaluation.submissions import SUBMISSION_WRITERS

    kind, _, directory = data.partition(":")
    if kind not in SUBMISSION_WRITERS or len(denoisers) > 1:
        raise InputError("--submit takes one --model, and --data dnd:DIR or sidd:DIR")
    SUBMISSION_WRITERS[kind](Path(directory), denoisers[0], output_directory, overwrite)
    print_message(f"the files to submit are in {output_directory}")
