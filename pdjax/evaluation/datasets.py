"""Evaluation data sets: real pairs, or clean images with seeded noise."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from pdjax.data.pairs import Pair
from pdjax.errors import InputError
from pdjax.image_io.reading import read_colors, read_size
from pdjax.noise import synthetic
from pdjax.noise.camera.pipeline import add_camera_noise
from pdjax.noise.distributions import Example, NoiseDistribution
from pdjax.tiling.arrays import to_float

NoiseSpec = str | NoiseDistribution
# Each kind's function, and the divisor of each parameter: sigmas are in 8-bit levels.
_NOISE_KINDS: dict[str, tuple[Callable[..., Any], dict[str, int]]] = {
    "awgn": (synthetic.add_awgn, {"SIGMA": 255}),
    "rvin": (synthetic.add_rvin, {"RATIO": 1}),
    "mixed": (synthetic.add_mixed_noise, {"SIGMA": 255, "RATIO": 1}),
    "signal": (synthetic.add_signal_dependent_noise, {"SIGMA_S": 255, "SIGMA_C": 255}),
    "camera": (add_camera_noise, {}),
    "none": (lambda key, clean: clean, {}),
}


class EvaluationExample(NamedTuple):
    """Two (H, W, C) images, as integers or floats."""

    name: str
    noisy: np.ndarray
    clean: np.ndarray


@dataclasses.dataclass(frozen=True)
class EvaluationSet:
    """`load_example` reads the example with an index below `count`."""

    data: str
    noise: str
    count: int
    load_example: Callable[[int], EvaluationExample]
    seed: int | None = None

    def __iter__(self) -> Iterator[EvaluationExample]:
        return map(self.load_example, range(self.count))


def parse_noise(spec: NoiseSpec) -> Callable[[jax.Array, np.ndarray], Any]:
    """Returns the function that adds the noise `spec`, such as awgn:25, given a key."""
    if isinstance(spec, NoiseDistribution):
        return jax.jit(spec.__call__)
    if not isinstance(spec, str):
        raise InputError(f"noise must be a string or a NoiseDistribution, not {spec!r}")
    kind, _, numbers = spec.partition(":")
    try:
        add_noise, parameters = _NOISE_KINDS[kind]
        values = zip(numbers.split(",") if numbers else (), parameters.values(), strict=True)
        levels = [float(number) / divisor for number, divisor in values]
    except (KeyError, ValueError):
        forms = (f"{k}:{','.join(names)}".rstrip(":") for k, (_, names) in _NOISE_KINDS.items())
        raise InputError(f"noise must be one of {' '.join(forms)}, not {spec}") from None
    return lambda key, clean: np.asarray(add_noise(key, clean, *levels))


def create_pair_set(title: str, pairs: list[Pair]) -> EvaluationSet:
    """Checks the sizes of all `pairs` before any is scored."""
    for pair in pairs:
        pair.check_shapes(read_size(pair.noisy), read_size(pair.clean))
    return EvaluationSet(
        title, "real", len(pairs), lambda i: EvaluationExample(pairs[i].name, *pairs[i].read())
    )


def create_synthetic_set(
    title: str,
    names: list[str],
    load_clean: Callable[[int], np.ndarray],
    noise: NoiseSpec,
    seed: int,
) -> EvaluationSet:
    """Adds `noise` to clean images. Each image's noise depends on `seed` and its index."""
    add_noise = parse_noise(noise)

    def load_example(index: int) -> EvaluationExample:
        clean, key = load_clean(index), jax.random.fold_in(jax.random.key(seed), index)
        result = add_noise(key, to_float(clean))
        if not isinstance(result, Example):
            return EvaluationExample(names[index], np.asarray(result), clean)
        target = np.asarray(result.clean)
        is_unchanged = np.array_equal(target, to_float(clean))
        return EvaluationExample(
            names[index], np.asarray(result.noisy), clean if is_unchanged else target
        )

    return EvaluationSet(title, str(noise), len(names), load_example, seed)


def create_file_set(
    directory: Path, paths: list[Path], noise: NoiseSpec, seed: int
) -> EvaluationSet:
    """Is `create_synthetic_set` for files, whose headers are checked first."""
    if not paths:
        raise InputError(f"{directory} contains no images")
    for path in paths:
        read_size(path)
    names = [path.relative_to(directory).as_posix() for path in paths]
    return create_synthetic_set(str(directory), names, lambda i: read_colors(paths[i]), noise, seed)
