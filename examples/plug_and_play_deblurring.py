"""Deblurring by half-quadratic splitting, with `basis` as the prior. Needs scikit-image."""

import jax
import jax.numpy as jnp
import skimage.data

import pdjax

BLUR_SIGMA, NOISE_SIGMA, PRIOR_SIGMA = 1.6, 2.55 / 255, 8 / 255
PENALTY_WEIGHT = 0.23 * (NOISE_SIGMA / PRIOR_SIGMA) ** 2
ITERATION_COUNT = 100


def filter_image(image, response):
    """Multiplies the spectrum of (H, W, C) by `response`, (H, W, 1)."""
    return jnp.fft.ifft2(jnp.fft.fft2(image, axes=(0, 1)) * response, axes=(0, 1)).real


@jax.jit
def deblur(model, observed, response):
    """Returns all iterates, (ITERATION_COUNT, H, W, C)."""
    adjoint = filter_image(observed, response)

    def iterate(estimate, _):
        inverse = 1 / (response**2 + PENALTY_WEIGHT)
        data_step = filter_image(adjoint + PENALTY_WEIGHT * estimate, inverse)
        estimate = model(data_step, sigma=PRIOR_SIGMA)
        return estimate, estimate

    return jax.lax.scan(iterate, observed, length=ITERATION_COUNT)[1]


def run_example(model, clean):
    """Returns the PSNR of the blurred image, and that of each iterate."""
    rows, columns = (jnp.fft.fftfreq(length) for length in clean.shape[:2])
    response = jnp.exp(-2 * (jnp.pi * BLUR_SIGMA) ** 2 * (rows[:, None] ** 2 + columns**2))[
        ..., None
    ]
    observed = pdjax.add_awgn(jax.random.key(0), filter_image(clean, response), NOISE_SIGMA)
    iterates = deblur(model, observed, response)
    return pdjax.psnr(clean, observed), pdjax.psnr(
        jnp.broadcast_to(clean, iterates.shape), iterates
    )


if __name__ == "__main__":
    image = jnp.asarray(skimage.data.astronaut()[32:160, 160:288] / 255, jnp.float32)
    blurred, scores = run_example(pdjax.load("basis"), image)
    print(
        f"PSNR: {blurred:.2f} dB blurred, {scores.max():.2f} at best, {scores[-1]:.2f} at the end"
    )
