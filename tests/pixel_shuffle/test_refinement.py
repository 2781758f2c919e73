import jax
import numpy as np
import pytest
import scipy.ndimage

import pdjax
from tests.support import (
    add_white_noise,
    build_small_basis,
    load_photograph,
)

NOISY = add_white_noise(load_photograph(12, 18))


def box_blur(image):
    return scipy.ndimage.uniform_filter(image, (3, 3, 1))


def refine_reference(denoise, noisy, s):
    """I, DI and Full."""
    coarse, phases = noisy.copy(), [np.s_[i::s, j::s] for i, j in np.ndindex(s, s)]
    for phase in phases:
        coarse[phase] = denoise(noisy[phase])
    refilled = [coarse.copy() for _ in phases]
    for image, phase in zip(refilled, phases, strict=True):
        image[phase] = noisy[phase]
    return {"I": coarse, "DI": denoise(coarse), "full": np.mean([*map(denoise, refilled)], 0)}


@pytest.mark.parametrize("s", [2, 3])
@pytest.mark.parametrize("variant", ["I", "DI", "full"])
def test_pd_refine_matches_reference_for_numpy_denoiser(s, variant):
    result = pdjax.pd_refine(box_blur, NOISY, stride=s, variant=variant)
    np.testing.assert_allclose(result, refine_reference(box_blur, NOISY, s)[variant], atol=1e-6)


def test_pd_refine_model_matches_function_under_jit():
    model = build_small_basis()
    expected = refine_reference(model, NOISY, 2)["full"]
    np.testing.assert_allclose(jax.jit(pdjax.pd_refine)(model, NOISY), expected, atol=1e-5)
    wrapped = jax.jit(lambda y: pdjax.pd_refine(lambda x: model(x), y))
    np.testing.assert_allclose(wrapped(NOISY), expected, atol=1e-5)
    np.testing.assert_allclose(pdjax.pd_refine(model, NOISY, stride=1), model(NOISY), atol=1e-6)


def test_blend_uses_maximum_maps():
    model, flat = build_small_basis(), NOISY.copy()
    phases = [np.s_[i::2, j::2] for i, j in np.ndindex(2, 2)]
    peak = np.max([pdjax.estimate_noise(model, NOISY[phase]) for phase in phases], (0, 1, 2))
    for phase in phases:
        flat[phase] = model(NOISY[phase], peak)
    expected = 0.3 * flat + 0.7 * refine_reference(model, NOISY, 2)["full"]
    result = jax.jit(pdjax.pd_refine)(model, NOISY, blend=0.3)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_automatic_stride_under_jit_is_each_images_own():
    def denoise(image):
        return (image + image[::-1, ::-1] ** 2) / 2

    white = np.float32(0.5 + np.random.default_rng(0).normal(0, 0.05, (64, 64, 3)))
    images = np.stack([white, white[:32, :32].repeat(2, 0).repeat(2, 1)])
    results = jax.jit(lambda y: pdjax.pd_refine(denoise, y, stride="auto"))(images)
    np.testing.assert_allclose(results[0], denoise(images[0]), atol=1e-5)
    expected = refine_reference(denoise, images[1], 2)["full"]
    np.testing.assert_allclose(results[1], expected, atol=1e-5)


def test_automatic_stride_of_model_under_jit():
    model = build_small_basis()
    result = jax.jit(pdjax.pd_refine, static_argnames="stride")(model, NOISY, stride="auto")
    chosen = pdjax.select_stride(model, NOISY)
    np.testing.assert_allclose(result, pdjax.pd_refine(model, NOISY, stride=chosen), atol=1e-5)


def test_nnx_module_is_refined_under_nnx_jit():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    module = nnx.Conv(3, 3, (3, 3), rngs=nnx.Rngs(0))
    expected = refine_reference(lambda x: np.clip(module(x), 0, 1), NOISY, 2)["full"]
    np.testing.assert_allclose(nnx.jit(pdjax.pd_refine)(module, NOISY), expected, atol=1e-5)


def test_memory_is_independent_of_stride():
    refine = jax.jit(pdjax.pd_refine, static_argnames="stride")
    programs = (
        refine.lower(build_small_basis(), load_photograph(120, 120), stride=s).compile()
        for s in (2, 6)
    )
    small, large = (program.memory_analysis().temp_size_in_bytes for program in programs)
    assert large < 1.5 * small


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stride": 0}, "stride must be an integer"),
        ({"stride": 1.5}, "stride must be an integer"),
        ({"blend": 1.5}, r"blend must be in \[0, 1\]"),
        ({"variant": "II"}, "variant must be"),
    ],
)
def test_pd_refine_rejects_invalid_option(options, cause):
    with pytest.raises(ValueError, match=cause):
        pdjax.pd_refine(build_small_basis(), NOISY, **options)


def test_pd_refine_rejects_misused_function():
    with pytest.raises(ValueError, match="blend needs a model with a noise estimator"):
        pdjax.pd_refine(box_blur, NOISY, blend=0.3)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda y: pdjax.pd_refine(box_blur, y))(NOISY)
    with pytest.raises(ValueError, match="static"):
        jax.jit(pdjax.pd_refine)(build_small_basis(), NOISY, stride=2)


def test_pd_refine_keeps_signed_values():
    signed = 2 * load_photograph(12, 18) - 1
    for refine in (pdjax.pd_refine, jax.jit(pdjax.pd_refine)):
        np.testing.assert_allclose(
            refine(jax.tree_util.Partial(lambda x: x), signed), signed, atol=1e-6
        )
    with pytest.raises(ValueError, match="outside"):
        pdjax.pd_refine(build_small_basis(), 2 * load_photograph() - 1)


def test_pd_refine_accepts_batched_network_and_automatic_stride():
    def blur_batch(images):
        assert images.ndim == 4
        return np.stack([box_blur(image) for image in images])

    stride = int(pdjax.select_stride(box_blur, NOISY))
    actual = pdjax.pd_refine(blur_batch, NOISY, stride="auto", batched=True)
    np.testing.assert_allclose(actual, pdjax.pd_refine(box_blur, NOISY, stride=stride), atol=1e-6)


def test_refilled_images_form_a_batch_on_accelerators(monkeypatch):
    def denoise(image):
        return (image + image[::-1, ::-1] ** 2) / 2

    def contains_loop(platform):
        function = jax.jit(lambda y: pdjax.pd_refine(denoise, y))
        module = jax.export.export(function, platforms=[platform])(NOISY).mlir_module()
        return "stablehlo.while" in module

    assert contains_loop("cpu")
    assert not contains_loop("cuda")
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    result = jax.jit(lambda y: pdjax.pd_refine(denoise, y))(NOISY)
    np.testing.assert_allclose(result, refine_reference(denoise, NOISY, 2)["full"], atol=1e-6)
