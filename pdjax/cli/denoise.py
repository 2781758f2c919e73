"""pdjax denoise."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tqdm import tqdm
from typer import Argument, Exit, Option

from pdjax.cli.common import (
    Imports,
    MaxMegapixels,
    Overwrite,
    create_cache_directory,
    enable_compilation_cache,
    format_error,
    import_modules,
    parse_denoising_option,
)
from pdjax.errors import InputError
from pdjax.utils.text import print_message

if TYPE_CHECKING:
    from pdjax.inference.file_pipeline import FileResult
    from pdjax.inference.file_settings import Crop
    from pdjax.models.texture.noise_profile import NoiseProfile


def _parse_crop(text: str) -> "Crop":
    from pdjax.inference.file_settings import Crop

    if not re.fullmatch(r"\d+,\d+,0*[1-9]\d*,0*[1-9]\d*", text.replace(" ", "")):
        raise InputError(f"--crop is LEFT,TOP,WIDTH,HEIGHT in pixels, not {text}")
    return Crop(*map(int, text.split(",")))


def _load_noise_profile(path: Path, model: str | None, max_megapixels: float) -> "NoiseProfile":
    from pdjax.image_io.reading import annotate_file_errors, read_pages
    from pdjax.inference.denoiser import Denoiser
    from pdjax.inference.pages import estimate_file_profile
    from pdjax.serialization.noise_profiles import read_noise_profile

    if path.suffix.lower() == ".json":
        return read_noise_profile(path)
    denoiser = Denoiser(model or "photo")
    with annotate_file_errors(path):
        return estimate_file_profile(read_pages(path, max_megapixels), denoiser)


def _print_result(result: "FileResult", is_blind: bool) -> None:
    source, target = result.job
    if result.error:
        print_message(format_error(result.error))
    elif is_blind and not result.has_noise:
        print_message(f"{source}: no noise found, so the pixels are unchanged; see --sigma")
    if result.dropped_features:
        print_message(f"{source}: left out of {target}: {', '.join(result.dropped_features)}")


def _print_summary(results: "list[FileResult]", skipped_count: int) -> None:
    failed_count = sum(result.error is not None for result in results)
    if len(results) + skipped_count > 1:
        counts = len(results) - failed_count, skipped_count, failed_count
        labelled = zip(counts, ("denoised", "already done", "failed"), strict=True)
        print_message(", ".join(f"{count} {label}" for count, label in labelled if count))
    if failed_count:
        raise Exit(1)


def denoise(
    inputs: Annotated[
        list[Path],
        Argument(metavar="IN...", help="Images or camera raw files, or directories of them."),
    ],
    out: Annotated[
        str,
        Option(
            "--out",
            "-o",
            metavar="OUT",
            help="The file to write, or a directory in which each result keeps its name.",
        ),
    ],
    format: Annotated[
        Literal["dng", "tif", "jpg", "png", "webp"] | None,
        Option(help="Of the results in a directory.", show_default="each input's; tif for raw"),
    ] = None,
    strength: Annotated[
        float, Option(help="How much to remove: 0 changes nothing, and up to 4 is smoother.")
    ] = 1.0,
    luma: Annotated[float | None, Option(help="The strength for luma noise alone.")] = None,
    chroma: Annotated[float | None, Option(help="The strength for chroma noise alone.")] = None,
    texture: Annotated[
        float | None,
        Option(
            metavar="C",
            help="From 1 down to 0: keep more noise and detail in textured regions.",
            show_default="1",
        ),
    ] = None,
    crop: Annotated[
        str | None,
        Option(
            metavar="LEFT,TOP,WIDTH,HEIGHT", help="Denoise only this region, for a quick trial."
        ),
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Also save before and after, as NAME.compare.png.")
    ] = False,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Slightly cleaner, and eight times as slow.")
    ] = False,
    independent_channels: Annotated[
        bool,
        Option("--independent-channels", help="Each channel is a separate measurement."),
    ] = False,
    recursive: Annotated[bool, Option("--recursive", "-r", help="Include subdirectories.")] = False,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Continue a batch: skip the outputs that exist.")
    ] = False,
    overwrite: Overwrite = False,
    quality: Annotated[
        int | None,
        Option(min=1, max=100, help="For JPEG and WebP.", show_default="JPEG 96, WebP lossless"),
    ] = None,
    strip_metadata: Annotated[
        bool,
        Option("--strip-metadata", help="Keep no metadata but the colour profile."),
    ] = False,
    max_megapixels: MaxMegapixels = 500,
    model: Annotated[
        str | None,
        Option(
            metavar="M",
            help="A bundled name, an exported file or a training directory.",
            show_default="photo, and sensor for raw files",
        ),
    ] = None,
    imports: Imports = None,
    stride: Annotated[
        str | None,
        Option(
            metavar="auto|N",
            help="For basis: the correlation length of the noise, in pixels.",
            show_default="auto",
        ),
    ] = None,
    blend: Annotated[
        float | None,
        Option(metavar="K", help="For basis: from 0 up to 1, smoother.", show_default="0"),
    ] = None,
    sigma: Annotated[
        float | None,
        Option(
            help="The known standard deviation, in 8-bit levels (0 to 75), "
            "or in the units of a TIFF that has its own."
        ),
    ] = None,
    noise_profile: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Use the noise of this image, or a .json file from inspect --save-profile.",
        ),
    ] = None,
    impulse: Annotated[
        float | None, Option(help="For basis: the known impulse ratio (0 to 0.3).")
    ] = None,
    tile: Annotated[
        int | None,
        Option(min=1, help="The tile size. Smaller needs less memory."),
    ] = None,
) -> None:
    """Remove the noise from images, and keep their depth, colour profile and metadata."""
    from pdjax.image_io.formats import LOSSY_FORMATS, get_output_format
    from pdjax.inference.file_jobs import plan_jobs
    from pdjax.inference.file_pipeline import denoise_files
    from pdjax.inference.file_settings import FileDenoisers, FileSettings
    from pdjax.serialization.loading import list_bundled_models
    from pdjax.utils.trace_cache import cache_traces

    if overwrite and skip_existing:
        raise InputError("--overwrite and --skip-existing contradict each other")
    jobs = plan_jobs(inputs, out, recursive=recursive, compare=compare, format=format)
    if quality and not any(get_output_format(job.target) in LOSSY_FORMATS for job in jobs):
        raise InputError("--quality is for JPEG and WebP, and no output is either")
    region = None if crop is None else _parse_crop(crop)
    settings = FileSettings(region, compare, quality, strip_metadata, overwrite, max_megapixels)
    enable_compilation_cache()
    import_modules(imports)
    denoisers = FileDenoisers(
        model,
        independent_channels=independent_channels,
        strength=strength,
        luma=luma,
        chroma=chroma,
        ensemble=ensemble,
        tile=tile,
        texture=texture,
        stride=parse_denoising_option("stride", stride),
        blend=blend,
        sigma=parse_denoising_option("sigma", sigma),
        native_sigma_factor=255,
        impulse=impulse,
        noise_profile=noise_profile and _load_noise_profile(noise_profile, model, max_megapixels),
    )
    is_blind = sigma is None and not denoisers.for_images.is_disabled
    pending = [job for job in jobs if not (skip_existing and job.target.is_file())]
    layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} files [{elapsed}<{remaining}]"
    # Another model may have a registered class, whose source the cache's key does not cover.
    is_bundled = model is None or model in list_bundled_models()
    trace_directory = create_cache_directory() if is_bundled else None
    with (
        cache_traces(trace_directory),
        tqdm(total=len(pending), bar_format=layout, disable=None, leave=False) as bar,
    ):
        results = denoise_files(
            pending,
            denoisers,
            settings,
            on_progress=lambda fraction: bar.update(min(fraction, len(pending) - bar.n)),
            on_result=lambda result: _print_result(result, is_blind),
        )
    _print_summary(results, len(jobs) - len(pending))
