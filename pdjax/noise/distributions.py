"""The interface of training noise, and the distributions of pixel-independent noise."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from pydantic import PositiveFloat

from pdjax.noise import synthetic
from pdjax.noise.editing import sample_local_gain
from pdjax.noise.film import mix_shared_noise
from pdjax.noise.sampling import (
    Interval,
    Probability,
    ScalarSampler,
    sample_normal_field,
    sample_uniform_field,
    select_index,
)
from pdjax.ops.color import to_luma

_SPARSE_RATIO_DIVISOR = 30


class Example(NamedTuple):
    """A training example: two images (..., H, W, C) and their noise maps (..., H, W, 2C)."""

    noisy: jax.Array
    clean: jax.Array
    maps: jax.Array


def build_example(noisy: jax.Array, clean: jax.Array, level_gain: float = 1) -> Example:
    """Builds an example whose maps are each channel's standard deviation times `level_gain`."""
    sigma = (level_gain * (noisy - clean).std((0, 1))).clip(max=1)
    return Example(noisy, clean, synthetic.noise_maps(clean, sigma=sigma))


class NoiseDistribution(abc.ABC):
    """Training noise. A subclass is a frozen dataclass with its own `kind`; see `register`."""

    kind: ClassVar[str] = "noise"

    @abc.abstractmethod
    def __call__(self, key: jax.Array, clean: jax.Array) -> jax.Array | Example:
        """Samples noise parameters, and noise with those parameters. Runs under jit and vmap.

        Args:
            key: a PRNG key for this example.
            clean: (H, W, C), in [0, 1].

        Returns:
            The noisy image, or an `Example` to set the target and the maps as well.
        """

    @property
    def component_probabilities(self) -> tuple[ArrayLike, ...]:
        """Of the kinds of noise that a network with experts learns separately."""
        return (1,)

    def sample_component(
        self, key: jax.Array, clean: jax.Array, index: ArrayLike
    ) -> jax.Array | Example:
        """Is `__call__`, restricted to the kind of noise `index`."""
        return self(key, clean)


class NoiseMixture(NoiseDistribution):
    """A distribution that defines `component_probabilities` and `sample_component` instead."""

    def __call__(self, key: jax.Array, clean: jax.Array) -> Example:
        index_key, example_key = jax.random.split(key)
        index = select_index(jax.random.uniform(index_key), self.component_probabilities)
        return self.sample_component(example_key, clean, index)

    @abc.abstractmethod
    def sample_component(self, key: jax.Array, clean: jax.Array, index: ArrayLike) -> Example: ...


@dataclasses.dataclass(frozen=True)
class Awgn(NoiseDistribution):
    """White Gaussian noise.

    Attributes:
        sigma: the range of the standard deviation, in 8-bit levels.
        gray_probability: that the image and its noise are gray.
    """

    kind: ClassVar[str] = "awgn"
    sigma: Interval = (0, 55)
    gray_probability: Probability = 0

    def __call__(self, key: jax.Array, clean: jax.Array) -> Example:
        level_key, noise_key = jax.random.split(key)
        sampler = ScalarSampler(level_key)
        sigma = sampler.sample_uniform(self.sigma) / 255
        is_gray = sampler.sample_bernoulli(self.gray_probability)
        clean = jnp.where(is_gray, to_luma(clean), clean)
        noisy = synthetic.add_awgn(noise_key, clean, sigma)
        noisy = jnp.where(is_gray, noisy[..., :1], noisy)
        return Example(noisy, clean, synthetic.noise_maps(clean, sigma=sigma))


@dataclasses.dataclass(frozen=True)
class SignalDependentNoise(NoiseDistribution):
    """Gaussian noise that grows with brightness. Both ranges are in 8-bit levels."""

    kind: ClassVar[str] = "signal-dependent"
    sigma_s: Interval = (0, 40)
    sigma_c: Interval = (0, 20)

    def __call__(self, key: jax.Array, clean: jax.Array) -> Example:
        level_key, noise_key = jax.random.split(key)
        sampler = ScalarSampler(level_key)
        levels = (sampler.sample_uniform(bounds) / 255 for bounds in (self.sigma_s, self.sigma_c))
        sigma = synthetic.signal_dependent_sigma(clean, *levels)
        noisy = synthetic.add_awgn(noise_key, clean, sigma)
        return Example(noisy, clean, synthetic.noise_maps(clean, sigma=sigma))


@dataclasses.dataclass(frozen=True)
class MixedNoise(NoiseDistribution):
    """AWGN and impulses (RVIN). The defaults are the training distribution of Zhou et al.

    Attributes:
        awgn_only_probability: that an example has no impulses.
        rvin_only_probability: that it has no Gaussian noise.
        level_exponent: each level is its upper bound times a uniform value to this power.
        shared_level_probability: that all channels have the same levels.
        channel_correlation_probability: that the channels share part of their Gaussian noise and
            the positions of their impulses. In half of those examples, the impulses are gray.
        sparse_probability: that impulses are 30 times rarer, like defective pixels.
        gray_probability: that the image and its noise are gray.
        signal_dependent_probability: that the Gaussian variance falls towards black.
        local_gain_probability: that the levels differ on the two sides of a random line.
    """

    kind: ClassVar[str] = "mixed"
    awgn_only_probability: Probability = 0.25
    rvin_only_probability: Probability = 0.25
    level_exponent: PositiveFloat = 1
    shared_level_probability: Probability = 0
    channel_correlation_probability: Probability = 0
    sparse_probability: Probability = 0
    gray_probability: Probability = 0
    signal_dependent_probability: Probability = 0
    local_gain_probability: Probability = 0

    def __call__(self, key: jax.Array, clean: jax.Array) -> Example:
        level_key, normal_key, uniform_key = jax.random.split(key, 3)
        sampler, (height, width, channels) = ScalarSampler(level_key), clean.shape
        is_gray = sampler.sample_bernoulli(self.gray_probability)
        is_correlated = sampler.sample_bernoulli(self.channel_correlation_probability)
        levels = sampler.sample_uniform(shape=(2, channels)) ** self.level_exponent
        shares_level = is_gray | sampler.sample_bernoulli(self.shared_level_probability)
        levels = jnp.where(shares_level, levels[:, :1], levels)
        choice = sampler.sample_uniform()
        sigma = levels[0] * synthetic.MAX_SIGMA * (choice >= self.rvin_only_probability)
        ratio = levels[1] * synthetic.MAX_RATIO * (choice < 1 - self.awgn_only_probability)
        is_sparse = sampler.sample_bernoulli(self.sparse_probability)
        ratio = jnp.where(is_sparse, ratio / _SPARSE_RATIO_DIVISOR, ratio)

        clean = jnp.where(is_gray, to_luma(clean), clean)
        correlation = jnp.where(is_gray, 1, is_correlated * jnp.sqrt(sampler.sample_uniform()))
        shot_fraction = jnp.sqrt(sampler.sample_or_zero((0, 1), self.signal_dependent_probability))
        gain = sampler.compute_or_default(
            self.local_gain_probability,
            lambda: sample_local_gain(sampler, height, width),
            jnp.ones((height, width, 1)),
        )
        sigma = (sigma * gain * jnp.sqrt(1 - shot_fraction * (1 - clean))).clip(
            max=synthetic.MAX_SIGMA
        )
        ratio = (ratio * gain).clip(max=synthetic.MAX_RATIO)
        normal = sample_normal_field(normal_key, (height, width, channels + 1))
        gaussian = (clean + sigma * mix_shared_noise(normal, correlation)).clip(0, 1)
        ranks, values = sample_uniform_field(uniform_key, (2, *clean.shape))
        ranks = jnp.where(is_gray | is_correlated, ranks[..., :1], ranks)
        has_gray_impulses = is_gray | is_correlated & sampler.sample_bernoulli(0.5)
        values = jnp.where(has_gray_impulses, values[..., :1], values)
        noisy = jnp.where(ranks < ratio, values, gaussian)
        return Example(noisy, clean, synthetic.noise_maps(clean, sigma=sigma, ratio=ratio))
