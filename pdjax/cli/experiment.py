"""pdjax evaluate --experiment."""

from pathlib import Path

from typer import echo

from pdjax.errors import InputError


def print_experiment(
    name: str, data: str | None, output_directory: Path | None, steps: int | None, overwrite: bool
) -> None:
    """Runs the experiment `name` and prints its tables. The name "list" prints all names."""
    from pdjax.experiments.registry import list_experiments, run_experiment

    if name == "list":
        echo(list_experiments())
    elif data is None:
        raise InputError("--data is required: the directory of the data sets")
    else:
        echo(
            run_experiment(name, Path(data), output_directory or Path("results"), steps, overwrite)
        )
