"""The named experiments."""

from pathlib import Path

from pdjax.errors import InputError
from pdjax.evaluation import reports
from pdjax.experiments import pixel_shuffle, texture
from pdjax.experiments.runs import ExperimentRun
from pdjax.utils.atomic import check_output_path, write_bytes
from pdjax.utils.text import format_table

_DEFAULT_STEPS = 15_000
EXPERIMENTS = {
    "table1": pixel_shuffle.compare_on_mixed_noise,
    "table2": pixel_shuffle.compare_on_signal_dependent_noise,
    "table3": pixel_shuffle.compare_with_and_without_pd,
    "table4": pixel_shuffle.compare_refinement_variants,
    "figure4": pixel_shuffle.plot_changing_factors,
    "figure7": pixel_shuffle.compare_on_defective_pixels,
    "blend": pixel_shuffle.sweep_blend,
    "c-sweep": texture.sweep_texture,
    "c-sweep-real": texture.sweep_texture_on_real_pairs,
    "trained-c": texture.compare_trained_and_runtime_texture,
    "depth": texture.sweep_depth,
    "differences": texture.plot_difference_maps,
    "gradients": texture.plot_gradient_distributions,
}


def list_experiments() -> str:
    """Returns a table of the names and their descriptions."""
    return format_table(("name", ""), [[name, f.__doc__ or ""] for name, f in EXPERIMENTS.items()])


def run_experiment(
    name: str, data_directory: Path, output_directory: Path, steps: int | None, overwrite: bool
) -> str:
    """Writes tables, scores and plots to `output_directory / name`, and returns the tables."""
    if name not in EXPERIMENTS:
        raise InputError(f"there is no experiment {name}; there are {', '.join(EXPERIMENTS)}")
    directory = output_directory / name
    for file_name in ("results.txt", "results.json", f"{name}.png"):
        check_output_path(directory / file_name, overwrite)
    run = ExperimentRun(data_directory, directory, steps or _DEFAULT_STEPS)
    EXPERIMENTS[name](run)
    protocols = reports.format_protocols([record["protocol"] for record in run.records])
    text = "\n\n".join([EXPERIMENTS[name].__doc__ or name, *run.paragraphs, protocols])
    write_bytes(directory / "results.json", reports.encode_json(run.records))
    write_bytes(directory / "results.txt", f"{text}\n".encode())
    return text
