import jax
import jax.numpy as jnp
import numpy as np

from pdjax.ops.fusion import materialize


def compile_to_text(barrier):
    def add_neighbours(x):
        y = barrier(x * x + 1)
        return y[1:] + y[:-1]

    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(add_neighbours).lower(jnp.zeros(10_000)).compile().as_text()


def test_materialize_splits_a_fusion_without_a_copy():
    assert compile_to_text(lambda x: x).count(" fusion(") == 1
    text = compile_to_text(materialize)
    assert text.count(" fusion(") == 2
    assert " copy(" not in text


def test_materialize_returns_an_independent_array():
    x = jnp.arange(4.0)
    result = jax.jit(lambda x: (materialize(x), materialize(x).at[0].set(9)))(x)
    np.testing.assert_array_equal([x, *result], [[0, 1, 2, 3], [0, 1, 2, 3], [9, 1, 2, 3]])
