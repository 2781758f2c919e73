"""Makes noisy.png, and the images in docs. Needs scikit-image.

The photograph is NASA's portrait of Eileen Collins, in the public domain. Its noise is simulated.
"""

from pathlib import Path

import jax
import numpy as np
import pyvips
import skimage.data

import pdjax

HERE = Path(__file__).parent

clean = skimage.data.astronaut() / np.float32(255)
noisy = np.asarray(pdjax.add_camera_noise(jax.random.key(3), clean, shot=5e-3))
noisy = np.rint(noisy * 255).astype(np.uint8)
pyvips.Image.new_from_array(noisy).pngsave(HERE / "noisy.png")

denoised, detail = pdjax.denoise(noisy), np.s_[20:260, 120:330]
pair = pyvips.Image.new_from_array(np.hstack([noisy[detail], denoised[detail]]))
pair.zoom(2, 2).pngsave(HERE.parent / "docs" / "before-after.png")

face = np.s_[60:190, 165:285]
variants = noisy, denoised, pdjax.denoise(noisy, luma=0.6)
faces = pyvips.Image.new_from_array(np.hstack([image[face] for image in variants]))
faces.zoom(2, 2).pngsave(HERE.parent / "docs" / "luma.png")
