"""Denoising of a sensor's samples: stabilise, demosaic, denoise, and sample the result again."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pdjax.inference.denoiser import Denoiser
from pdjax.inference.sensor_noise import estimate_sensor_noise
from pdjax.inference.tiled_pass import ProgressCallback, restore_tile_means
from pdjax.noise import mosaic_distribution
from pdjax.ops import local_means
from pdjax.ops.color import sum_channels
from pdjax.ops.fusion import materialize
from pdjax.ops.mosaic import DEMOSAIC_HALO, VarianceStabilizer, demosaic, remove_hot_photosites
from pdjax.tiling.block_sampling import sample_stored_blocks
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.tiles import WHOLE_IMAGE, Region, Tile, map_tiles, plan_tiles
from pdjax.utils.trace_cache import jit_with_trace_cache

_TYPICAL_NEUTRAL = np.array([0.5, 1, 0.62])
_NEUTRAL_RATIO_RANGE = (0.65, 1.4)  # Relative to the typical one, as in training.
_RGGB = np.array([[0, 1], [1, 2]])
_WHITE = 65535
_TILE_SIZE = 512


class Sensor(NamedTuple):
    """A description of samples (H, W, 1 or 3).

    Attributes:
        pattern: the colour of each photosite in one period, from 0 for red to 2 for blue. None
            means a monochrome sensor, or linear data with all three colours.
        black_level: broadcasts to (rows, columns, samples) of one period.
        white_level: the value at which the sensor clips.
        neutral: the response to white, where green is 1.
    """

    pattern: np.ndarray | None
    black_level: Any
    white_level: float
    neutral: np.ndarray = _TYPICAL_NEUTRAL


class _Sites(NamedTuple):
    """Tables, (S, C), for each position in one period of the pattern."""

    mask: Any
    black_level: Any
    white_level: Any

    def decode(self, samples: Any, indices: Any) -> tuple[Any, Any]:
        """Returns the signal and the mask of `ops.mosaic`, given each photosite's position."""
        black_level = self.black_level[indices[..., 0]]
        signal = (samples - black_level) / (self.white_level - black_level)
        return signal, self.mask[indices[..., 0]]

    def encode(self, signal: jax.Array, indices: jax.Array) -> jax.Array:
        """Inverts `decode`, and keeps the measured channels."""
        black_level = self.black_level[indices[..., 0]]
        if black_level.shape[-1] < signal.shape[-1]:
            signal = sum_channels(signal * self.mask[indices[..., 0]])
        return black_level + signal * (self.white_level - black_level)


def _round_like(values: jax.Array, dtype: np.dtype, dither: Any = 0) -> jax.Array:
    if dtype.kind == "f":
        return values
    return jnp.round(values + dither).clip(0, np.iinfo(dtype).max).astype(dtype)


@jit_with_trace_cache()
def _stabilize_tile(
    samples: jax.Array, indices: jax.Array, sites: _Sites, stabilizer: VarianceStabilizer
) -> tuple[jax.Array, jax.Array]:
    """Returns the samples without hot photosites, and the network's input as uint16."""
    signal, mask = materialize(sites.decode(samples, indices))
    signal = remove_hot_photosites(signal, mask, stabilizer)
    colors = demosaic(materialize(stabilizer.apply(signal)), mask) * _WHITE
    corrected = _round_like(sites.encode(signal, indices), samples.dtype)
    return corrected, _round_like(colors, np.dtype("uint16"))


@jit_with_trace_cache()
def _sample_tile(
    colors: jax.Array,
    samples: jax.Array,
    indices: jax.Array,
    sites: _Sites,
    stabilizer: VarianceStabilizer,
) -> tuple[jax.Array, jax.Array]:
    """Returns the denoised samples, and the cells of each colour's residual."""
    mask = materialize(sites.mask[indices[..., 0]])
    clean = sites.encode(stabilizer.invert(colors / _WHITE), indices).clip(max=sites.white_level)
    clean = materialize(jnp.where(samples >= sites.white_level, samples, clean))
    density = sites.mask.mean(0)
    return clean, local_means.describe_cells(*(x * mask / density for x in (samples, clean)))


@jit_with_trace_cache("dtype")
def _finish_tile(
    clean: jax.Array, cells: jax.Array, indices: jax.Array, sites: _Sites, *, dtype: np.dtype
) -> jax.Array:
    correction = local_means.compute_mean_correction(cells, 0) * sites.mask[indices[..., 0]]
    if clean.shape[-1] == 1:
        correction = sum_channels(correction)
    # Each 2 x 2 cell has one threshold, so that each colour of a Bayer pattern has all of them.
    height, width, _ = clean.shape
    dither = local_means.build_dither(height // 2, width // 2, jnp).repeat(2, 0).repeat(2, 1)
    restored = (clean + correction).clip(max=sites.white_level)
    return _round_like(jnp.where(clean >= sites.white_level, clean, restored), dtype, dither)


def _build_sites(sensor: Sensor, shape: tuple[int, ...]) -> tuple[_Sites, np.ndarray]:
    """Returns the tables, and the position of each photosite, (H, W, 1)."""
    height, width, sample_count = shape
    pattern = np.zeros((1, 1), int) if sensor.pattern is None else sensor.pattern
    mask = np.ones((1, sample_count)) if sensor.pattern is None else np.eye(3)[pattern.ravel()]
    black_level = np.broadcast_to(sensor.black_level, (*pattern.shape, sample_count))
    sites = _Sites(*map(np.float32, (mask, black_level.reshape(len(mask), -1), sensor.white_level)))
    positions = np.arange(pattern.size, dtype=np.uint8).reshape(pattern.shape)
    repeats = height // pattern.shape[0] + 1, width // pattern.shape[1] + 1
    return sites, np.tile(positions, repeats)[:height, :width, None]


def _fit_stabilizer(
    samples: np.ndarray, indices: np.ndarray, sites: _Sites, sensor: Sensor
) -> VarianceStabilizer:
    blocks = sample_stored_blocks(samples).astype(np.float32), sample_stored_blocks(indices)
    period = 1 if sensor.pattern is None else math.lcm(*sensor.pattern.shape)
    shot_variance, read_variance = estimate_sensor_noise(*sites.decode(*blocks), period)
    extent = sites.white_level - sites.black_level.min()
    if samples.dtype.kind != "f":  # Rounding is noise too.
        read_variance = max(read_variance, 1 / (12 * extent**2))
    ratios = (sensor.neutral / _TYPICAL_NEUTRAL).clip(*_NEUTRAL_RATIO_RANGE)
    balance = (_TYPICAL_NEUTRAL * ratios) ** -0.5 if sites.mask.shape[-1] == 3 else np.ones(1)
    stabilizer = VarianceStabilizer(*map(np.float32, (shot_variance, read_variance, balance)))
    brightest = np.clip((float(samples.max()) - sites.black_level.min()) / extent, 0, 1)
    peak = max(stabilizer.to_sigmas(brightest, np) * balance.max(), 1)
    return stabilizer.replace(peak=np.float32(peak))


def _select_expert(pattern: np.ndarray | None) -> tuple[int, tuple[int, ...]]:
    """Returns the expert for `pattern`, and the rows and columns that precede it in RGGB."""
    if pattern is None:
        return mosaic_distribution.FULL_RESOLUTION_EXPERT, (0, 0)
    for shift in np.ndindex(2, 2):
        if np.array_equal(np.roll(pattern, shift, (0, 1)), _RGGB):
            return mosaic_distribution.BAYER_EXPERT, shift
    return mosaic_distribution.OTHER_PATTERN_EXPERT, (0, 0)


def denoise_samples(
    samples: np.ndarray,
    sensor: Sensor,
    denoiser: Denoiser,
    region: Region = WHOLE_IMAGE,
    on_progress: ProgressCallback = lambda fraction: None,
) -> None:
    """Denoises `samples` in place: uint16 or float32, (H, W, 1 or 3).

    Outside `region`, they may be left noisy.
    """
    if denoiser.is_disabled:
        return
    sites, indices = _build_sites(sensor, samples.shape)
    stabilizer = _fit_stabilizer(samples, indices, sites, sensor)
    (height, width, _), (expert, (top, left)) = samples.shape, _select_expert(sensor.pattern)
    aligned = np.empty((top + height, left + width, sites.mask.shape[-1]), np.uint16)
    colors, corrected = aligned[top:, left:], np.empty_like(samples)
    image, positions = HostImage(samples, _TILE_SIZE), HostImage(indices)

    def stabilize_tile(pixels: np.ndarray, tile: Tile, device: Any) -> Any:
        return _stabilize_tile(pixels, tile.read(positions), sites, stabilizer)

    def sample_tile(pixels: np.ndarray, tile: Tile, device: Any) -> Any:
        noisy = tile.read(HostImage(corrected))
        return _sample_tile(pixels, noisy, tile.read(positions), sites, stabilizer)

    def finish_tile(tile: Tile, clean: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.asarray(
            _finish_tile(clean, cells, tile.read(positions), sites, dtype=samples.dtype)
        )

    cell_size = local_means.CELL_SIZE
    tiles = plan_tiles(image, max(DEMOSAIC_HALO, cell_size), cell_size)
    for tile, results in map_tiles(stabilize_tile, image, tiles):
        for target, result in zip((corrected, colors), results, strict=True):
            target[tile.image_slice] = result[tile.valid_slice]
    # The added row and column mirror the image, and so continue the pattern.
    aligned[:top, left:] = colors[min(1, height - 1)]
    aligned[:, :left] = aligned[:, left + min(1, width - 1), None]
    denoiser.denoise_in_place(aligned, None, region, on_progress, mosaic_expert=expert)
    sampled = map_tiles(sample_tile, HostImage(colors), tiles)
    for tile, result in restore_tile_means(sampled, colors.shape, finish_tile):
        samples[tile.image_slice] = result[tile.valid_slice]
