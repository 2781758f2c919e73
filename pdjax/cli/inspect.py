"""pdjax inspect."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from pdjax.cli.common import MaxMegapixels, Overwrite, enable_compilation_cache
from pdjax.errors import InputError
from pdjax.utils.atomic import check_output_path
from pdjax.utils.text import escape_control_characters, print_message

_DEFAULT_MODELS = ("photo", "basis")
_MAX_SINGLE_ROW_PANELS = 3


def inspect(
    path: Annotated[Path, Argument(metavar="IMAGE")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="The figure to write.", show_default="NAME.noise.png, here"),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="M", help="A model that measures noise.", show_default="photo and basis"),
    ] = None,
    save_profile: Annotated[
        Path | None,
        Option(metavar="FILE.json", help="Write the noise profile, for denoise --noise-profile."),
    ] = None,
    overwrite: Overwrite = False,
    max_megapixels: MaxMegapixels = 500,
) -> None:
    """Print and plot what a model measures in an image: its noise profile, or maps and stride."""
    from pdjax.evaluation.inspection import MapInspection, ProfileInspection, draw_overview
    from pdjax.image_io.color_profiles import select_working_space
    from pdjax.image_io.editing import apply_orientation
    from pdjax.image_io.reading import annotate_file_errors, read_pages
    from pdjax.inference.denoiser import Denoiser
    from pdjax.inference.pages import estimate_file_profile
    from pdjax.models.basis.model import BasisModel
    from pdjax.serialization.noise_profiles import write_noise_profile
    from pdjax.tiling.host_image import HostImage
    from pdjax.tiling.value_range import select_value_range
    from pdjax.utils.plotting import create_figure, save_figure

    figure_path = out or Path(f"{path.stem}.noise.png")
    for output_path in filter(None, (figure_path, save_profile)):
        check_output_path(output_path, overwrite)
    enable_compilation_cache()
    denoisers = [Denoiser(name) for name in ([model] if model else _DEFAULT_MODELS)]
    pages, profile = read_pages(path, max_megapixels), None
    inspections: list[Any] = []
    with annotate_file_errors(path):
        page = apply_orientation(pages[0])
        value_range = select_value_range(page.colors, rescales_overshoot=False)
        if page.color_count == 4:
            raise InputError("it is CMYK; inspect reads RGB and gray")
        image = HostImage(page.colors, space=select_working_space(page), value_range=value_range)
        for denoiser in denoisers:
            if isinstance(denoiser.model, BasisModel) and not (model and save_profile):
                inspections.append(MapInspection(denoiser.model, image))
            else:
                profile = estimate_file_profile(pages, denoiser)
                inspections.append(ProfileInspection(profile, image))
    echo("\n\n".join(inspection.format_text() for inspection in inspections))

    count = 1 + sum(inspection.panel_count for inspection in inspections)
    row_count = 1 + (count > _MAX_SINGLE_ROW_PANELS)
    figure, (first, *axes) = create_figure(row_count, -(-count // row_count))
    draw_overview(first, image, escape_control_characters(path.name))
    for inspection in inspections:
        inspection.draw_panels([axes.pop(0) for _ in range(inspection.panel_count)])
    for unused in axes:
        unused.set_axis_off()
    save_figure(figure, figure_path, path.stat().st_mode)
    if save_profile and profile is not None:
        write_noise_profile(profile, save_profile)
    print_message(f"the plots are in {figure_path}")
