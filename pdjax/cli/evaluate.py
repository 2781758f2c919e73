"""pdjax evaluate."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

from pdjax.cli.common import (
    Imports,
    Overwrite,
    enable_compilation_cache,
    import_module,
    import_modules,
    parse_denoising_option,
)
from pdjax.cli.experiment import print_experiment
from pdjax.cli.submit import write_submission
from pdjax.errors import InputError
from pdjax.utils.atomic import check_output_path, write_bytes

if TYPE_CHECKING:
    from pdjax.evaluation.scoring import DenoiseFunction


def _import_function(spec: str) -> "DenoiseFunction | None":
    """Returns the function that MODULE:FUNCTION names, or None if `spec` is a model's name."""
    match = re.fullmatch(r"(.*\.py|[\w.]+):(\w+)", spec)
    if not match or Path(spec).exists():
        return None
    if not callable(function := getattr(import_module(match[1]), match[2], None)):
        raise InputError(f"{match[1]} has no function {match[2]}")
    return function


def _build_denoisers(specs: list[str], shared: dict[str, Any]) -> "dict[str, DenoiseFunction]":
    """Parses each MODEL[,OPTION=VALUE...], whose options override the `shared` ones."""
    from pdjax.evaluation.api import build_denoisers

    denoisers: dict[str, DenoiseFunction] = {}
    for spec in specs:
        source, options = spec, {key: value for key, value in shared.items() if value is not None}
        overrides: dict[str, str] = {}
        while not Path(source).exists() and (last := re.fullmatch(r"(.*),(\w+)=([^,]*)", source)):
            source, overrides = last[1], {last[2]: last[3], **overrides}
        function = _import_function(source)
        options = overrides if function else options | overrides
        name = ",".join([source, *(f"{key}={value}" for key, value in options.items())])
        parsed = {key: parse_denoising_option(key, value) for key, value in options.items()}
        denoisers |= build_denoisers({name: function or source}, **parsed)
    return denoisers


def _reject_options(condition: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply {condition}")


def evaluate(
    data: Annotated[
        str | None,
        Option(
            metavar="SOURCE",
            help="A directory of noisy/clean pairs, a directory of clean images (with --noise), "
            "sidd:DIR or dnd:DIR. With --experiment, the directory of all data sets.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="M[,OPTION=VALUE...]",
            help="A bundled model, a file, a training directory or DIR/checkpoints/STEP, as in "
            "basis,stride=2; or MODULE:FUNCTION for a baseline. Repeat it to compare.",
            show_default="photo",
        ),
    ] = None,
    noise: Annotated[
        str | None,
        Option(help="awgn:25, rvin:0.15, mixed:20,0.15, signal:20,10, camera or none."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Of that noise.", show_default="0")] = None,
    texture: Annotated[str | None, Option(metavar="C", help="For every model.")] = None,
    stride: Annotated[str | None, Option(metavar="auto|N", help="For every model.")] = None,
    blend: Annotated[str | None, Option(metavar="K", help="For every model.")] = None,
    ensemble: Annotated[bool, Option("--ensemble", help="For every model.")] = False,
    by_image: Annotated[bool, Option("--by-image", help="Print each image's scores.")] = False,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write all scores as JSON.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write all scores as CSV.")] = None,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Save the images, in one directory for each model.")
    ] = None,
    submit: Annotated[
        Path | None, Option(metavar="DIR", help="Write DND's or SIDD's submission files.")
    ] = None,
    experiment: Annotated[
        str | None,
        Option(metavar="NAME", help="Run one of the papers' experiments; 'list' names them."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For an experiment's results.", show_default="results"),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="The training of each small model of an experiment.")
    ] = None,
    imports: Imports = None,
    overwrite: Overwrite = False,
) -> None:
    """Score models against clean images: PSNR, SSIM, GD_err and time."""
    enable_compilation_cache()
    import_modules(imports)
    shared = {
        "texture": texture,
        "stride": stride,
        "blend": blend,
        "ensemble": int(ensemble) or None,
    }
    scoring = {
        "noise": noise,
        "seed": seed,
        "by_image": by_image,
        "json": json,
        "csv": csv,
        "save": save,
    }
    if experiment:
        _reject_options("with --experiment", model=model, submit=submit, **shared, **scoring)
        print_experiment(experiment, data, out, steps, overwrite)
        return
    _reject_options("without --experiment", out=out, steps=steps)
    if data is None:
        raise InputError("--data is required: the images to score on")
    denoisers = _build_denoisers(model or ["photo"], shared)
    if submit:
        _reject_options("with --submit", **scoring)
        write_submission(data, list(denoisers.values()), submit, overwrite)
        return

    from pdjax.evaluation import reports
    from pdjax.evaluation.api import open_evaluation_set
    from pdjax.evaluation.scoring import score_denoisers

    if json and csv and json.resolve() == csv.resolve():
        raise InputError("--json and --csv name the same file")
    encoders = {json: reports.encode_json, csv: reports.encode_csv}
    if save:
        encoders[save / "scores.json"] = reports.encode_json
        if not overwrite and any(save.glob("[0-9]*")):
            raise InputError(f"{save} contains saved images", "overwrite")
    for path in filter(None, encoders):
        check_output_path(path, overwrite)
    report = score_denoisers(
        open_evaluation_set(data, noise, seed), denoisers, image_directory=save
    )
    echo(reports.format_text(report, by_image=by_image))
    for path in filter(None, encoders):
        write_bytes(path, encoders[path](report))
