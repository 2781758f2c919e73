"""Denoising of files, with reading and writing overlapped."""

import dataclasses
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io import editing
from pdjax.image_io.comparison import render_comparison
from pdjax.image_io.formats import get_output_format
from pdjax.image_io.image_page import MAX_MEGAPIXELS, ImagePage
from pdjax.image_io.reading import annotate_file_errors, read_pages
from pdjax.image_io.writing import check_format_limits, write_pages
from pdjax.inference.denoiser import Denoiser
from pdjax.inference.file_jobs import FileJob
from pdjax.inference.pages import denoise_page, estimate_file_profile, get_pixel_type
from pdjax.inference.tiled_pass import ProgressCallback
from pdjax.tiling.tiles import WHOLE_IMAGE, Region
from pdjax.utils import atomic
from pdjax.utils.prefetch import prefetch_map


class Crop(NamedTuple):
    """A rectangle in the upright image."""

    left: int
    top: int
    width: int
    height: int

    def to_region(self, page: ImagePage) -> Region:
        """Returns the slices, or raises InputError if they exceed `page`."""
        height, width, _ = page.pixels.shape
        if self.left + self.width > width or self.top + self.height > height:
            raise InputError(f"the crop extends past the image, which is {width} x {height}")
        return np.s_[self.top : self.top + self.height, self.left : self.left + self.width]


@dataclasses.dataclass(frozen=True)
class FileSettings:
    """The options of `pdjax denoise` that concern files."""

    crop: Crop | None = None
    compare: bool = False
    quality: int | None = None
    strip_metadata: bool = False
    overwrite: bool = False
    max_megapixels: float = MAX_MEGAPIXELS


@dataclasses.dataclass
class FileResult:
    """The outcome of one job. `has_noise` is false if no page was changed."""

    job: FileJob
    has_noise: bool = False
    dropped_features: Sequence[str] = ()
    error: Exception | None = None


class _FileTask:
    """One job's three stages. After an error in one, the others do nothing."""

    def __init__(
        self,
        job: FileJob,
        denoiser: Denoiser,
        settings: FileSettings,
        on_progress: ProgressCallback,
    ) -> None:
        self.result, self._job = FileResult(job), job
        self._denoiser, self._settings, self._on_progress = denoiser, settings, on_progress
        self._pages: Sequence[ImagePage] = ()
        self._comparison: tuple[ImagePage, ImagePage] | None = None

    def run_stage(self, stage: Callable[["_FileTask"], None]) -> "_FileTask":
        try:
            if self.result.error is None:
                stage(self)
        except (InputError, OSError, MemoryError) as error:
            self.result.error, self._pages, self._comparison = error.with_traceback(None), (), None
        return self

    def read(self) -> None:
        job, settings = self._job, self._settings
        if job.source.exists():
            for path in (job.target, job.comparison_path)[: 1 + settings.compare]:
                atomic.check_output_path(path, settings.overwrite)
        self._pages = read_pages(job.source, settings.max_megapixels)
        with annotate_file_errors(job.source):
            shape = settings.crop[2:] if settings.crop else self._pages[0].pixels.shape
            check_format_limits(job.target, shape, len(self._pages))

    def denoise(self) -> None:
        if len(self._pages) == 1:
            self._pages = list(self._denoise_pages())
        else:  # A stack streams from its source to its target.
            self._write_pages(self._denoise_pages())
            self._pages = ()

    def _denoise_pages(self) -> Iterator[ImagePage]:
        pages, settings, profile, pixel_type = self._pages, self._settings, None, None
        with annotate_file_errors(self._job.source):
            if len(pages) > 1 and self._denoiser.estimates_noise_profile:
                profile = estimate_file_profile(pages, self._denoiser)
                pixel_type = get_pixel_type(pages[0])
            for page in prefetch_map(pages.__getitem__, range(len(pages)), buffer_size=1):
                if settings.strip_metadata:
                    page = editing.strip_metadata(page)
                page = editing.apply_orientation(page) if settings.crop else page
                region = settings.crop.to_region(page) if settings.crop else WHOLE_IMAGE
                output = editing.crop_page(page, region) if settings.crop else page
                if settings.compare and not self._comparison:
                    self._comparison = (
                        dataclasses.replace(output, pixels=output.pixels.copy()),
                        output,
                    )
                self.result.has_noise |= denoise_page(
                    page,
                    self._denoiser,
                    region,
                    lambda fraction: self._on_progress(fraction / len(pages)),
                    profile if get_pixel_type(page) == pixel_type else None,
                )
                yield output

    def _get_max_mode(self) -> int:
        return self._job.source.stat().st_mode & 0o666

    def _write_pages(self, pages: Iterator[ImagePage]) -> None:
        atomic.check_output_path(self._job.target, self._settings.overwrite)
        self.result.dropped_features = write_pages(
            pages,
            self._job.target,
            page_count=len(self._pages),
            quality=self._settings.quality,
            max_mode=self._get_max_mode(),
        )

    def write(self) -> None:
        job, settings = self._job, self._settings
        is_edited = (
            self.result.has_noise or settings.crop or settings.quality or settings.strip_metadata
        )
        if self._pages and not is_edited and self._pages[0].format == get_output_format(job.target):
            atomic.check_output_path(job.target, settings.overwrite)
            with atomic.write_atomically(job.target, self._get_max_mode()) as temporary_path:
                shutil.copyfile(
                    job.source, temporary_path
                )  # Encoding a JPEG again would change it.
        elif self._pages:
            self._write_pages(iter(self._pages))
        if self._comparison:
            content = render_comparison(*self._comparison)
            atomic.write_bytes(job.comparison_path, content, self._get_max_mode())


def denoise_files(
    jobs: Sequence[FileJob],
    denoiser: Denoiser,
    settings: FileSettings,
    on_progress: ProgressCallback,
    on_result: Callable[[FileResult], object],
) -> list[FileResult]:
    """Denoises each job while the next is read and the previous one is written.

    `on_result` is called from the writing thread as soon as a job ends.
    """

    def finish_task(task: _FileTask) -> FileResult:
        on_result(task.run_stage(_FileTask.write).result)
        return task.result

    for directory in {job.target.parent for job in jobs}:
        atomic.remove_stale_temporary_files(directory)
    tasks = (_FileTask(job, denoiser, settings, on_progress) for job in jobs)
    read = prefetch_map(lambda task: task.run_stage(_FileTask.read), tasks, buffer_size=1)
    denoised = (task.run_stage(_FileTask.denoise) for task in read)
    return list(prefetch_map(finish_task, denoised, buffer_size=1))
