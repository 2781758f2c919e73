import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdjax.ops import winograd
from pdjax.ops.convolution import convolve
from pdjax.ops.winograd import convolve_direct


def generate_arrays(*shapes):
    rng = np.random.default_rng(0)
    return [np.float32(rng.normal(size=shape)) for shape in shapes]


def assert_winograd_matches_direct_convolution(*size):
    x, kernel, cotangent = generate_arrays((*size, 3), (3, 3, 3, 4), (*size, 4))
    expected, pull_back = jax.vjp(convolve_direct, x, kernel)
    actual = jax.jit(
        lambda x, kernel, cotangent: (
            winograd.convolve_rows(x, kernel),
            winograd.convolve_tiles(x, kernel),
            winograd.compute_kernel_gradient(x, cotangent),
        )
    )(x, kernel, cotangent)
    chex.assert_trees_all_close(actual[:2], (expected, expected), rtol=1e-7, atol=1e-4)
    chex.assert_trees_all_close(actual[2], pull_back(cotangent)[1], atol=5e-4)


@settings(max_examples=4)
@given(st.integers(1, 2), st.integers(1, 9), st.integers(1, 9))
def test_winograd_matches_direct_convolution(count, height, width):
    assert_winograd_matches_direct_convolution(count, height, width)


@pytest.mark.parametrize("size", [(1, 19, 5), (3, 7, 6), (1, 3, 40), (2, 1, 40)])
def test_winograd_in_strips_matches_direct_convolution(monkeypatch, size):
    monkeypatch.setattr(winograd, "_MAX_UNDIVIDED_ELEMENTS", 0)
    monkeypatch.setattr(winograd, "_STRIP_ELEMENTS", 150)
    assert_winograd_matches_direct_convolution(*size)


@pytest.mark.parametrize("height", [4, 7])
def test_winograd_in_strips_keeps_nan_within_its_image(monkeypatch, height):
    monkeypatch.setattr(winograd, "_MAX_UNDIVIDED_ELEMENTS", 0)
    x, kernel = generate_arrays((3, height, 4, 2), (3, 3, 2, 2))
    x[1] = np.nan
    is_nan = np.isnan(jax.jit(winograd.convolve_tiles)(x, kernel))
    assert is_nan.any((1, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize("kernel_shape", [(3, 3, 32, 40), (3, 3, 48, 56), (1, 1, 32, 8)])
def test_convolve_gradients_match_direct_convolution(kernel_shape):
    x, kernel = generate_arrays((2, 40, 32, kernel_shape[2]), kernel_shape)
    actual, expected = (
        jax.jit(jax.grad(lambda x, k, f=f: jax.numpy.sin(f(x, k) / 20).sum(), (0, 1)))(x, kernel)
        for f in (convolve, convolve_direct)
    )
    chex.assert_trees_all_close(actual, expected, atol=1e-3)
