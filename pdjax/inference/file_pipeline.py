"""Denoising of files, with reading and writing overlapped."""

import dataclasses
import shutil
from collections.abc import Callable, Iterator, Sequence

from pdjax.errors import InputError
from pdjax.image_io import editing
from pdjax.image_io.comparison import render_comparison
from pdjax.image_io.formats import get_output_format
from pdjax.image_io.image_page import ImagePage
from pdjax.image_io.raw.development import develop_raw
from pdjax.image_io.raw.raw_image import RawImage
from pdjax.image_io.reading import annotate_file_errors, open_image_file
from pdjax.image_io.writing import check_format_limits, write_pages, write_raw
from pdjax.inference.file_jobs import FileJob
from pdjax.inference.file_settings import FileDenoisers, FileSettings
from pdjax.inference.pages import StackMeasurements, denoise_page
from pdjax.inference.raw_files import denoise_raw
from pdjax.inference.tiled_pass import ProgressCallback
from pdjax.tiling.tiles import WHOLE_IMAGE
from pdjax.utils import atomic
from pdjax.utils.prefetch import prefetch_map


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
        denoisers: FileDenoisers,
        settings: FileSettings,
        on_progress: ProgressCallback,
    ) -> None:
        self.result, self._job = FileResult(job), job
        self._denoisers, self._settings, self._on_progress = denoisers, settings, on_progress
        self._is_dng = get_output_format(job.target) == "dng"
        self._raw: RawImage | None = None
        self._pages: Sequence[ImagePage] = ()
        self._comparison: tuple[ImagePage, ImagePage] | None = None

    def run_stage(self, stage: Callable[["_FileTask"], None]) -> "_FileTask":
        try:
            if self.result.error is None:
                stage(self)
        except (InputError, OSError, MemoryError) as error:
            self.result.error = error.with_traceback(None)
            self._raw, self._pages, self._comparison = None, (), None
        return self

    def read(self) -> None:
        job, settings = self._job, self._settings
        if job.source.exists():
            for path in (job.target, job.comparison_path)[: 1 + settings.compare]:
                atomic.check_output_path(path, settings.overwrite)
        content = open_image_file(job.source, settings.max_megapixels)
        with annotate_file_errors(job.source):
            if not isinstance(content, RawImage):
                self._pages = content
            elif self._is_dng or (content.is_regular and self._denoisers.prefers_mosaics):
                self._raw = content
                return
            else:
                self._pages = [develop_raw(content)]
            shape = settings.crop[2:] if settings.crop else self._pages[0].pixels.shape
            check_format_limits(job.target, shape, len(self._pages))

    def denoise(self) -> None:
        if self._raw:
            self._denoise_raw(self._raw)
        elif len(self._pages) == 1:
            self._pages = list(self._denoise_pages())
        else:  # A stack streams from its source to its target.
            self._write_pages(self._denoise_pages())
            self._pages = ()

    def _denoise_raw(self, raw: RawImage) -> None:
        denoiser = self._denoisers.for_mosaics
        with annotate_file_errors(self._job.source):
            output, self._comparison = denoise_raw(
                raw, denoiser, self._settings, self._on_progress, as_dng=self._is_dng
            )
        self.result.has_noise = not denoiser.is_disabled
        self._raw, self._pages = (output, ()) if isinstance(output, RawImage) else (None, [output])

    def _denoise_pages(self) -> Iterator[ImagePage]:
        pages, settings, denoiser = self._pages, self._settings, self._denoisers.for_images
        stack = StackMeasurements(pages, denoiser)
        with annotate_file_errors(self._job.source):
            decoded = prefetch_map(pages.__getitem__, range(len(pages)), buffer_size=1)
            for index, page in enumerate(decoded):
                if settings.strip_metadata:
                    page = editing.strip_metadata(page)
                page = editing.apply_orientation(page) if settings.crop else page
                region = (
                    settings.crop.to_region(page.pixels.shape) if settings.crop else WHOLE_IMAGE
                )
                output = editing.crop_page(page, region) if settings.crop else page
                if settings.compare and not self._comparison:
                    before = dataclasses.replace(output, pixels=output.pixels.copy())
                    self._comparison = before, output
                self.result.has_noise |= denoise_page(
                    page,
                    stack.list_measurements(page, index),
                    denoiser,
                    region,
                    lambda fraction: self._on_progress(fraction / len(pages)),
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

    def _is_source_valid_output(self) -> bool:
        """Whether nothing is changed. Encoding a JPEG again would change it."""
        settings, page = self._settings, self._pages[0]
        is_edited = settings.crop or settings.quality or settings.strip_metadata
        is_changed = is_edited or self.result.has_noise or page.encoding.get("must_be_rewritten")
        return not is_changed and page.format == get_output_format(self._job.target)

    def write(self) -> None:
        job = self._job
        if self._raw or self._pages:
            atomic.check_output_path(job.target, self._settings.overwrite)
        if self._raw:
            self.result.dropped_features = write_raw(self._raw, job.target, self._get_max_mode())
        elif self._pages and self._is_source_valid_output():
            with atomic.write_atomically(job.target, self._get_max_mode()) as temporary_path:
                shutil.copyfile(job.source, temporary_path)
        elif self._pages:
            self._write_pages(iter(self._pages))
        if self._comparison:
            content = render_comparison(*self._comparison)
            atomic.write_bytes(job.comparison_path, content, self._get_max_mode())


def denoise_files(
    jobs: Sequence[FileJob],
    denoisers: FileDenoisers,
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
    tasks = (_FileTask(job, denoisers, settings, on_progress) for job in jobs)
    read = prefetch_map(lambda task: task.run_stage(_FileTask.read), tasks, buffer_size=1)
    denoised = (task.run_stage(_FileTask.denoise) for task in read)
    return list(prefetch_map(finish_task, denoised, buffer_size=1))
