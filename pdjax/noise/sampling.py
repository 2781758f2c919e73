"""Random scalars and per-pixel fields that compile and run quickly."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from pydantic import Field

from pdjax.ops.fusion import Tree, materialize, run_branch

Interval = tuple[float, float]
Probability = Annotated[float, Field(ge=0, le=1)]
_SCALAR_CAPACITY = 512
# Below this rate, the Poisson CDF is inverted exactly, up to this count.
_MAX_EXACT_POISSON_RATE, _MAX_EXACT_POISSON_COUNT = 5, 18


def sample_uniform_field(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Returns float32 multiples of 2**-23 in [0, 1)."""
    # On a CPU, this generator along one long axis is faster than the default.
    wide_key = jax.random.wrap_key_data(jax.random.bits(key, (4,), "uint32"), impl="threefry4x32")
    return materialize(jax.random.uniform(wide_key, (math.prod(shape),), "float32")).reshape(shape)


def uniform_to_normal(uniform: jax.Array) -> jax.Array:
    """Applies the inverse normal CDF, offset by half a step so that the result is symmetric."""
    limit = 1 - 2**-23
    return math.sqrt(2) * jax.lax.erf_inv((2 * uniform - limit).clip(-limit, limit))


def sample_normal_field(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Returns standard normal float32 values."""
    return materialize(uniform_to_normal(sample_uniform_field(key, shape).ravel())).reshape(shape)


def sample_poisson_field(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Returns Poisson counts as float32, without the rejection loops of `jax.random.poisson`."""
    uniform, rate = sample_uniform_field(key, rate.shape), materialize(rate)
    counts = jnp.zeros_like(rate)
    probability = cumulative = jnp.exp(-rate)
    for count in range(1, _MAX_EXACT_POISSON_COUNT + 1):
        counts += uniform > cumulative
        probability *= rate / count
        cumulative += probability
    normal = materialize(uniform_to_normal(uniform))
    cornish_fisher = jnp.round(rate + jnp.sqrt(rate) * normal + (normal**2 - 1) / 6).clip(0)
    return materialize(jnp.where(rate < _MAX_EXACT_POISSON_RATE, counts, cornish_fisher))


def select_index(uniform: jax.Array, probabilities: Sequence[ArrayLike]) -> jax.Array:
    """Maps a uniform scalar to an index that is distributed by `probabilities`."""
    return (uniform >= jnp.array(probabilities).cumsum()[:-1]).sum()


class ScalarSampler:
    """Consumes one vector of uniform values in order.

    A simulation has dozens of parameters. Sampling each from its own key would put dozens of
    random generators into the compiled program.
    """

    def __init__(self, key: jax.Array) -> None:
        self._values = jax.random.uniform(key, (_SCALAR_CAPACITY,))
        self._offset = 0

    def sample_uniform(self, interval: Interval = (0, 1), shape: tuple[int, ...] = ()) -> jax.Array:
        """Returns values that are uniform in `interval`."""
        (low, high), start = interval, self._offset
        self._offset += math.prod(shape)
        return materialize(low + (high - low) * self._values[start : self._offset].reshape(shape))

    def sample_log_uniform(self, interval: Interval, shape: tuple[int, ...] = ()) -> jax.Array:
        """Returns values whose logarithm is uniform."""
        return jnp.exp(self.sample_uniform((math.log(interval[0]), math.log(interval[1])), shape))

    def sample_bernoulli(self, probability: ArrayLike) -> jax.Array:
        """Returns a boolean that is true with `probability`."""
        return self.sample_uniform() < probability

    def compute_or_default(
        self, probability: ArrayLike, compute: Callable[[], Tree], default: Tree
    ) -> Tree:
        """Returns `compute()` with `probability`, and otherwise `default`."""
        if isinstance(probability, (int, float)) and probability == 0:
            return default
        return run_branch(self.sample_bernoulli(probability), compute, lambda: default)

    def sample_or_zero(self, interval: Interval, probability: float) -> jax.Array:
        """Returns a uniform value with `probability`, and otherwise 0."""
        return self.sample_uniform(interval) * self.sample_bernoulli(probability)

    def sample_factor(self, interval: Interval, probability: float) -> jax.Array:
        """Returns a log-uniform value with `probability`, and otherwise 1."""
        return jnp.where(self.sample_bernoulli(probability), self.sample_log_uniform(interval), 1)
