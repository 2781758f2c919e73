"""The specifications of training data: directories, TFDS sets, generators and arrays."""

import os
from pathlib import Path
from typing import Any

from pdjax.data import datasets
from pdjax.data.arrays import collect_arrays, is_array, is_array_pair
from pdjax.data.dead_leaves import generate_dead_leaves
from pdjax.data.graphics import generate_graphics
from pdjax.data.pairs import find_pairs
from pdjax.data.star_fields import generate_star_field
from pdjax.errors import InputError
from pdjax.image_io.formats import find_images
from pdjax.utils.text import print_message

GENERATED = "generated"
_GENERATORS: dict[str, dict[datasets.ImageGenerator, float]] = {
    GENERATED: {generate_dead_leaves: 0.5, generate_graphics: 0.25, generate_star_field: 0.25},
    "graphics": {generate_graphics: 1},
}


def normalize_specs(data: Any) -> list[Any]:
    """Returns one entry for each source: a string, or a result of `collect_arrays`."""
    is_single = isinstance(data, (str, os.PathLike)) or is_array(data) or is_array_pair(data)
    entries = [data] if is_single else list(data)
    arrays = [entry for entry in entries if is_array(entry) or is_array_pair(entry)]
    specs = [
        os.fspath(entry) if isinstance(entry, (str, os.PathLike)) else collect_arrays(entry)
        for entry in entries
        if not (is_array(entry) or is_array_pair(entry))
    ]
    return specs + ([collect_arrays(arrays)] if arrays else [])


def describe_spec(spec: Any) -> str:
    """Returns the text that a checkpoint stores for an entry of `normalize_specs`."""
    return spec if isinstance(spec, str) else f"{len(spec)} arrays"


def _split_weight(spec: Any) -> tuple[Any, float]:
    if not isinstance(spec, str):
        return spec, 1.0
    name, separator, weight = spec.rpartition("@")
    if not separator or Path(spec).exists() or not weight.replace(".", "", 1).isdecimal():
        return spec, 1.0
    if not float(weight):
        raise InputError(f"the weight in {spec} must be above 0")
    return name, float(weight)


def _open_dataset(spec: Any, patch_size: int) -> datasets.ImageDataset:
    if not isinstance(spec, str):
        return datasets.ArrayDataset(spec, patch_size)
    if spec.startswith("tfds:"):
        return datasets.TfdsDataset(spec.removeprefix("tfds:"), patch_size)
    if not Path(spec).is_dir():
        raise InputError(
            f"{spec} is not a directory, tfds:NAME, or one of {', '.join(_GENERATORS)}"
        )
    if pairs := find_pairs(Path(spec)):
        return datasets.PairDataset(spec, pairs, patch_size)
    return datasets.FileDataset(spec, find_images(Path(spec)), patch_size)


def _open_source(spec: Any, patch_size: int) -> datasets.Source:
    # A directory named graphics takes precedence over the generator.
    if spec == GENERATED or (spec == "graphics" and not Path(spec).is_dir()):
        return datasets.GeneratedSource(_GENERATORS[spec])
    dataset = _open_dataset(spec, patch_size)
    noun = ("pair" if dataset.is_paired else "clean image") + "s" * (len(dataset) != 1)
    print_message(f"{describe_spec(spec)}: {len(dataset)} {noun}")
    return dataset


def open_sources(
    specs: list[Any], *, patch_size: int, generated_probability: float
) -> list[tuple[datasets.Source, float]]:
    """Opens the entries of `normalize_specs`. A string may end in @WEIGHT.

    Generated images are added with `generated_probability`, unless `specs` names them itself or
    has only pairs.

    Returns:
        Each source with its probability.
    """
    if not specs:
        raise InputError("data is empty")
    names, weights = zip(*map(_split_weight, specs), strict=True)
    sources = [_open_source(name, patch_size) for name in names]
    if GENERATED in names or all(source.is_paired for source in sources):
        generated_probability = 0
    scale = (1 - generated_probability) / sum(weights)
    result = [(source, scale * weight) for source, weight in zip(sources, weights, strict=True)]
    if generated_probability:
        result.append((_open_source(GENERATED, patch_size), generated_probability))
    return result
