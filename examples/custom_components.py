"""Trains, resumes, saves, loads and runs a model with a custom backbone and custom noise."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import pdjax


@pdjax.register
class TwoLayerNet(pdjax.Backbone):
    kind = "two-layer"
    width: int = 16

    @property
    def halo(self) -> int:
        return 2

    @nn.compact
    def __call__(self, image, output_channels, options, condition=None, scale=None):
        x = image if condition is None else jnp.concatenate([image, condition], -1)
        x = nn.relu(nn.Conv(self.width, (3, 3), dtype=options.dtype)(x - 0.5))
        x = nn.Dropout(0.02, deterministic=not options.train)(x)
        return nn.Conv(output_channels, (3, 3), kernel_init=nn.initializers.zeros)(x)


@pdjax.register
@dataclasses.dataclass(frozen=True)
class Speckle(pdjax.NoiseDistribution):
    kind = "speckle"
    sigma: float = 0.2

    def __call__(self, key, clean):
        return (clean * (1 + self.sigma * jax.random.normal(key, clean.shape))).clip(0, 1)


rows, columns = np.mgrid[:96, :96] / 96
clean = np.float32(np.dstack([rows, columns, (rows + columns > 1) * 0.5 + 0.25]))
overrides = ["net.backbone={kind: two-layer}", "noise={kind: speckle}", "generated_probability=0"]
for steps in (100, 200):  # The second call resumes the first.
    recipe = pdjax.get_recipe("texture-control", [*overrides, f"steps={steps}"])
    model = pdjax.train(recipe, "runs/custom", data=[clean])
pdjax.save(model, "runs/custom.safetensors")

noisy = Speckle()(jax.random.key(0), clean)
denoised = pdjax.denoise(noisy, "runs/custom.safetensors", tile=32)
before, after = (float(pdjax.psnr(clean, image)) for image in (noisy, denoised))
print(f"PSNR: {before:.1f} dB before, {after:.1f} dB after")
assert after > before + 3
