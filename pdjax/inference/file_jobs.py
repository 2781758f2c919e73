"""The output path of each input."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pdjax.errors import InputError
from pdjax.image_io.formats import OUTPUT_FORMATS, RAW_SUFFIXES, find_images, get_output_format
from pdjax.utils.atomic import resolve_path


class FileJob(NamedTuple):
    source: Path
    target: Path

    @property
    def comparison_path(self) -> Path:
        """The path of the before/after image."""
        return self.target.with_name(f"{self.target.stem}.compare.png")


def _is_output_directory(inputs: Sequence[Path], output: str) -> bool:
    path = Path(output)
    if path.is_dir():
        return True
    if len(inputs) == 1 and not inputs[0].is_dir() and path.suffix and output[-1] not in "/\\":
        return False
    if path.exists() or path.suffix.lower() in OUTPUT_FORMATS:
        raise InputError(f"{output} must be a directory for these inputs")
    return True


def _list_jobs(inputs: Sequence[Path], directory: Path, recursive: bool) -> Iterator[FileJob]:
    for path in inputs:
        sources, root = [path], path.parent
        if path.is_dir():
            sources, root = find_images(path, recursive=recursive), path
            if (
                resolve_path(path) in resolve_path(directory).parents
            ):  # Earlier results are not inputs.
                results = path / resolve_path(directory).relative_to(resolve_path(path))
                sources = [source for source in sources if results not in source.parents]
            if not sources:
                raise InputError(f"{path} contains no images", None if recursive else "recursive")
        yield from (FileJob(source, directory / source.relative_to(root)) for source in sources)


def _assign_suffixes(jobs: list[FileJob], format: str | None) -> Iterator[FileJob]:
    """By default, raw files and stacks become TIFFs, and other read-only formats PNGs.

    A collision keeps both suffixes.
    """

    def convert_suffix(path: Path) -> Path:
        suffix = path.suffix.lower()
        if format:
            is_kept = OUTPUT_FORMATS.get(suffix) == OUTPUT_FORMATS[f".{format}"]
            return path if is_kept else path.with_suffix(f".{format}")
        if suffix in RAW_SUFFIXES or suffix == ".stk":
            return path.with_suffix(".tif")
        return path if suffix in OUTPUT_FORMATS else path.with_suffix(".png")

    counts = collections.Counter(str(convert_suffix(job.target)).casefold() for job in jobs)
    for source, target in jobs:
        converted = convert_suffix(target)
        if converted != target and counts[str(converted).casefold()] > 1:
            converted = target.with_name(target.name + converted.suffix)
        yield FileJob(source, converted)


def _check_no_collisions(jobs: Sequence[FileJob], compare: bool) -> None:
    """Raises InputError if two jobs write one file, or one job writes another's input."""
    sources = {resolve_path(job.source): job for job in jobs}
    writers: dict[str, list[tuple[FileJob, Path]]] = {}
    for job in jobs:
        for path in (job.target, job.comparison_path)[: 1 + compare]:
            resolved = resolve_path(path)
            if sources.get(resolved, job) != job:
                raise InputError(f"the result of {job.source} would replace the input {path}")
            for other, other_path in writers.setdefault(str(resolved).casefold(), []):
                # A file system with both inputs in one directory is case-sensitive.
                if other_path == resolved or other.source.parent != job.source.parent:
                    raise InputError(f"{other.source} and {job.source} would both write {path}")
            writers[str(resolved).casefold()].append((job, resolved))


def plan_jobs(
    inputs: Sequence[Path],
    output: str,
    *,
    recursive: bool,
    compare: bool,
    format: str | None = None,
) -> list[FileJob]:
    """Pairs each input file with its output, which is `output` or a file in that directory."""
    if not output:
        raise InputError("the output's name is empty")
    if _is_output_directory(inputs, output):
        listed = dict.fromkeys(_list_jobs(inputs, Path(output), recursive))
        jobs = list(_assign_suffixes([*listed], format))
    else:
        actual_format = get_output_format(Path(output))
        if format and OUTPUT_FORMATS[f".{format}"] != actual_format:
            raise InputError(f"{output} does not have the suffix of the format {format}")
        jobs = [FileJob(inputs[0], Path(output))]
    _check_no_collisions(jobs, compare)
    return jobs
