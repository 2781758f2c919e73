"""pdjax train."""

import json
import signal
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, echo

from pdjax.cli.common import Imports, import_modules
from pdjax.cli.cpu_setup import configure_cpu_training
from pdjax.errors import InputError
from pdjax.utils.text import print_message

if TYPE_CHECKING:
    from pdjax.models.base import Model
    from pdjax.training.recipe import Recipe

_DEFAULT_RECIPE = "photo"


def _join_cluster(coordinator: str | None, process_count: int | None, index: int | None) -> None:
    import jax

    # Python handlers cannot run while start-up blocks, and XLA's would swallow SIGTERM.
    jax.config.update("jax_enable_preemption_service", False)
    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        jax.distributed.initialize(coordinator, process_count, index)
    except ValueError as error:
        raise InputError(f"cannot join a cluster: {error}", "coordinator") from None
    finally:
        signal.signal(signal.SIGTERM, handler)


def _select_base_recipe(name: str | None, output_directory: str, init: "Model | None") -> "Recipe":
    """Returns the recipe of the run that is resumed, or the named one, or that of `init`."""
    from pdjax.training.recipe import parse_recipe
    from pdjax.training.recipes import get_recipe, get_recipe_for_model
    from pdjax.training.run_directory import RunDirectory

    recipe = (
        get_recipe_for_model(init) if init and not name else get_recipe(name or _DEFAULT_RECIPE)
    )
    run = RunDirectory(output_directory)
    run.read_newest_checkpoint()
    if run.checkpoint:
        saved = parse_recipe(run.checkpoint.recipe)
        if name is None or (saved.label in (None, name) and saved.net.kind == recipe.net.kind):
            return saved
    return recipe


def train(
    recipe: Annotated[
        str | None,
        Option(metavar="NAME", help="What to train; see --list.", show_default=_DEFAULT_RECIPE),
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE[@WEIGHT]",
            help="A directory of clean images or of noisy/clean pairs, tfds:NAME, 'generated' or "
            "'graphics'. Repeat it to mix sources.",
            show_default="generated",
        ),
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="The training directory or URL.", show_default="runs/RECIPE"),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="The length of the run. A larger number extends a run.")
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0, help="Shorten the run and its schedule to this time.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="FIELD=VALUE", help="Change any recipe field; see --show."),
    ] = None,
    init: Annotated[
        str | None,
        Option(metavar="MODEL", help="Fine-tune: start from this model's network and weights."),
    ] = None,
    validation: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="Images to validate on.", show_default="patches of --data"),
    ] = None,
    save_every: Annotated[
        int, Option(min=1, help="Steps between checkpoints and validations.")
    ] = 1000,
    keep: Annotated[int, Option(min=1, help="The number of checkpoints to keep.")] = 5,
    distributed: Annotated[
        bool,
        Option("--distributed", help="Join the other processes of a TPU pod, Slurm or MPI job."),
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="On any other cluster: the first host.")
    ] = None,
    processes: Annotated[int | None, Option(min=1, help="With it: the process count.")] = None,
    process_id: Annotated[int | None, Option(min=0, help="With it: this process's index.")] = None,
    imports: Imports = None,
    list_recipes: Annotated[bool, Option("--list", help="List the recipes and exit.")] = False,
    show: Annotated[bool, Option("--show", help="Print the full recipe and exit.")] = False,
) -> None:
    """Train a model. Running the same command again resumes it."""
    if distributed or any(value is not None for value in (coordinator, processes, process_id)):
        _join_cluster(coordinator, processes, process_id)
    else:
        configure_cpu_training()

    import_modules(imports)
    from pdjax import load
    from pdjax.data.sources import GENERATED
    from pdjax.serialization import config
    from pdjax.training import loop
    from pdjax.training.recipes import RECIPES
    from pdjax.training.stopping import TrainingInterrupted

    if list_recipes:
        echo("\n".join(RECIPES))
        return
    initial_model = None if init is None else load(init)
    output_directory = out or f"runs/{recipe or _DEFAULT_RECIPE}"
    settings = _select_base_recipe(recipe, output_directory, initial_model).apply_overrides(
        [f"steps={steps}"] * bool(steps) + (overrides or [])
    )
    if show:
        echo(json.dumps(config.to_json(settings), indent=2))
        return
    try:
        loop.train(
            settings,
            output_directory,
            data=data or GENERATED,
            validation=validation or (),
            init=initial_model,
            save_every=save_every,
            keep=keep,
            minutes=minutes,
        )
    except TrainingInterrupted as interruption:
        print_message(str(interruption))
        raise Exit(128 + interruption.signal_number) from None
    print_message(f"{output_directory} is trained")
