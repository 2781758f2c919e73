"""Times every interface beside its baseline, and prints a Markdown table."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pyvips
import tifffile
import typer

from benchmarks import operations, workloads
from benchmarks.images import Size, generate_noisy_image, write_dng
from benchmarks.timing import Setup, Timing, measure_workloads


class Row(NamedTuple):
    title: str
    ours: Timing
    baseline_name: str = ""
    baseline: Timing | None = None

    def __str__(self) -> str:
        cells = [self.title, *_format_timing(self.ours), self.baseline_name, "", "", ""]
        if self.baseline:
            cells[-3:] = (
                *_format_timing(self.baseline),
                f"{float(f'{self.baseline.seconds / self.ours.seconds:.2g}'):g}",
            )
        return f"| {' | '.join(cells)} |"


def _format_timing(timing: Timing) -> tuple[str, str]:
    return f"{timing.seconds:.3g}", f"{timing.peak_mib:.0f}"


def _format_size(size: Size) -> str:
    return f"{size[1]} x {size[0]}"


def _measure_row(title: str, setup: Setup) -> Row:
    return Row(title, measure_workloads(setup)[0])


def _compare(title: str, setup: Setup, baseline_name: str, baseline_setup: Setup) -> Row:
    ours, baseline = measure_workloads(setup, baseline_setup)
    return Row(title, ours, baseline_name, baseline)


def _build_denoise_command(directory: Path, *options: str) -> Setup:
    arguments = "denoise", directory, "-o", directory / "out", "--overwrite", *options
    return partial(workloads.prepare_command, *arguments)


def _compare_with_library(title: str, command: Setup, directory: Path) -> Row:
    library = partial(workloads.prepare_directory, directory)
    return _compare(title, command, "`pdjax.denoise` alone", library)


@dataclasses.dataclass(frozen=True)
class Suite:
    """Each public method is a section. `full_baseline` runs PyTorch on the large image too."""

    directory: Path
    full_baseline: bool
    small: Size = (512, 512)
    large: Size = (3000, 4000)
    huge: Size = (9500, 12650)
    raw: Size = (4000, 6000)
    photo_count: int = 100
    patches: int = 128
    photo_batch: int = 8

    def _write_jpegs(self, name: str, sizes: list[Size]) -> Path:
        (directory := self.directory / name).mkdir()
        for index, size in enumerate(sizes):
            pyvips.Image.new_from_array(generate_noisy_image(size)).jpegsave(
                directory / f"{index}.jpg", Q=92
            )
        return directory

    def photo(self) -> Iterator[Row]:
        for size in (self.small, self.large):
            title, name = f"`photo`, {_format_size(size)}", "PD, PyTorch"
            baseline_size = size if self.full_baseline else self.small
            ours, non_local_means, baseline = measure_workloads(
                partial(workloads.prepare_denoise, "photo", size),
                partial(workloads.prepare_non_local_means, size),
                partial(workloads.prepare_torch_pd, baseline_size),
            )
            if baseline_size != size:
                name += ", scaled by area"
                area_ratio = math.prod(size) / math.prod(baseline_size)
                baseline = Timing(baseline.seconds * area_ratio, math.nan)
            yield Row(title, ours, name, baseline)
            yield Row(title, ours, "OpenCV non-local means", non_local_means)

    def models(self) -> Iterator[Row]:
        size = _format_size(self.small)
        authors, best, basis, baseline, texture = measure_workloads(
            partial(workloads.prepare_denoise, "authors", self.small, stride=2),
            partial(workloads.prepare_torch_pd, self.small, best=True),
            partial(workloads.prepare_denoise, "basis", self.small, stride=2),
            partial(workloads.prepare_torch_pd, self.small),
            partial(workloads.prepare_denoise, "texture", self.small),
        )
        title = f"the authors' network, stride 2, {size}"
        yield Row(title, authors, "PD, PyTorch at its best", best)
        yield Row(f"`basis`, stride 2, {size}", basis, "PD, PyTorch", baseline)
        yield Row(f"`texture`, {size}", texture, "PD, PyTorch", baseline)
        compilation = partial(workloads.prepare_compilation, self.small)
        yield _measure_row("compiling `jit(pd_refine)`", compilation)

    def commands(self) -> Iterator[Row]:
        yield _measure_row("`pdjax --help`", partial(workloads.prepare_command, "--help"))
        rng = np.random.default_rng(0)
        sides = rng.uniform(0.2, 0.5, (self.photo_count, 2)) * self.large
        batches = {
            f"one JPEG, {_format_size(self.large)}": [self.large],
            f"{self.photo_count} JPEGs of different sizes": [(int(h), int(w)) for h, w in sides],
        }
        for index, (title, sizes) in enumerate(batches.items()):
            directory = self._write_jpegs(f"batch{index}", sizes)
            command = _build_denoise_command(directory)
            yield _compare_with_library(f"`pdjax denoise`, {title}", command, directory)
        directory = self._write_jpegs(
            "clean", [(321, 481), (481, 321)] * math.ceil(self.photo_count * 0.34)
        )
        arguments = "evaluate", "--data", directory, "--noise", "awgn:25"
        command = partial(workloads.prepare_command, *arguments)
        yield _compare_with_library("`pdjax evaluate`, a set like CBSD68", command, directory)

    def memory(self) -> Iterator[Row]:
        for size in (self.large, self.huge):
            command = _build_denoise_command(self._write_jpegs(_format_size(size), [size]))
            yield _measure_row(f"`pdjax denoise`, one JPEG, {_format_size(size)}", command)

    def functions(self) -> Iterator[Row]:
        for name in operations.NAMES:
            for count, size in ((self.patches, (64, 64)), (1, self.large)):
                yield _compare(
                    f"`{name}`, {count} of {_format_size(size)}",
                    partial(operations.prepare_pdjax, name, count, size),
                    "NumPy, OpenCV",
                    partial(operations.prepare_baseline, name, count, size),
                )

    def training(self) -> Iterator[Row]:
        for name, batch in (("photo", self.photo_batch), ("paper-basis", self.patches)):
            yield _compare(
                f"a step of `{name}`, batch {batch}",
                partial(workloads.prepare_training_step, name, batch),
                "PyTorch",
                partial(workloads.prepare_torch_training_step, name, batch),
            )

    def features(self) -> Iterator[Row]:
        for size in (self.small, self.large):
            title = f"a JAX function (5 x 5 mean), {_format_size(size)}"
            yield _measure_row(title, partial(workloads.prepare_function, size))
        for size in (self.small, self.raw):
            (directory := self.directory / f"raw{size[0]}").mkdir()
            write_dng(directory / "0.dng", size)
            for format in ("dng", "tif"):
                title = f"`pdjax denoise`, DNG to {format.upper()}, {_format_size(size)}"
                yield _measure_row(title, _build_denoise_command(directory, "--format", format))
        for count in (self.photo_count // 10 + 2, self.photo_count):
            (directory := self.directory / f"stack{count}").mkdir(exist_ok=True)
            page = generate_noisy_image(self.small)[..., 1] * np.uint16(16)
            pages, shape = (page for _ in range(count)), (count, *self.small)
            tifffile.imwrite(directory / "0.tif", pages, shape=shape, dtype=page.dtype, imagej=True)
            title = f"`pdjax denoise`, a stack of {count} x {_format_size(self.small)}"
            yield _measure_row(title, _build_denoise_command(directory))
        yield _compare(
            f"`photo`, 2 of {_format_size(self.small)} on 2 devices",
            partial(workloads.prepare_sharded, self.small, 2),
            "on 1 device",
            partial(workloads.prepare_sharded, self.small, 1),
        )

    def measured(self) -> Iterator[Row]:
        for size in (self.small, self.large):
            mosaic, photo, channels = measure_workloads(
                partial(workloads.prepare_mosaic, size),
                partial(workloads.prepare_denoise, "photo", size),
                partial(workloads.prepare_denoise, "photo", size, independent_channels=True),
            )
            yield Row(f"`denoise_mosaic`, {_format_size(size)}", mosaic, "`photo`", photo)
            yield Row(f"3 independent channels, {_format_size(size)}", channels, "`photo`", photo)
        yield _compare(
            f"`denoise_gaussian`, {_format_size(self.small)}",
            partial(workloads.prepare_gaussian, self.small, normalized=True),
            "`basis(noisy, sigma=)`",
            partial(workloads.prepare_gaussian, self.small, normalized=False),
        )

    def tiles(self) -> Iterator[Row]:
        denoise = partial(workloads.prepare_denoise, "photo", self.large)
        dtypes, tile_sizes = ("float32", "bfloat16", "float16"), (288, 384, 512, 1024, 2048)
        setups = {dtype: partial(denoise, dtype=dtype) for dtype in dtypes}
        setups |= {f"tile {size}": partial(denoise, tile=size) for size in tile_sizes}
        for name, timing in zip(setups, measure_workloads(*setups.values()), strict=True):
            yield Row(f"`photo`, {_format_size(self.large)}, {name}", timing)

    def batches(self) -> Iterator[Row]:
        for batch in sorted({8, self.patches}):
            for precision in ("float32", "bfloat16"):
                setup = partial(workloads.prepare_training_step, "photo", batch, precision)
                yield _measure_row(f"a step of `photo`, batch {batch}, {precision}", setup)


SECTIONS = [name for name, item in vars(Suite).items() if callable(item) and name[0] != "_"]


def main(
    sections: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(SECTIONS)}; by default all.")
    ] = None,
    full_baseline: Annotated[
        bool, typer.Option(help="Run PyTorch at 12 MP: minutes on a CPU.")
    ] = False,
    photo_batch: Annotated[int, typer.Option(help="Of the photo training step.")] = 8,
    tiny: Annotated[bool, typer.Option(help="Only check that everything runs.")] = False,
) -> None:
    """Times every interface beside its baseline. The ratio is the baseline's time over ours."""
    for name in set(sections or ()) - set(SECTIONS):
        raise typer.BadParameter(f"there is no section {name}")
    print("| workload | seconds | MiB | baseline | seconds | MiB | ratio |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as directory:
        sizes = ((64, 64), (96, 128), (192, 256), (96, 128), 2, 8) if tiny else ()
        suite = Suite(Path(directory), full_baseline, *sizes, photo_batch=photo_batch)
        for name in sections or SECTIONS:
            for row in getattr(suite, name)():
                print(row, flush=True)


if __name__ == "__main__":
    typer.run(main)
