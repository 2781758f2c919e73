from .errors import InputError
from .evaluation.api import evaluate
from .inference.api import denoise, estimate_noise_profile
from .inference.gaussian import denoise_gaussian
from .inference.mosaic_api import denoise_mosaic
from .models.backbones.base import Backbone
from .models.base import Model
from .models.registry import register
from .models.texture.noise_profile import NoiseProfile
from .noise.camera.pipeline import add_camera_noise
from .noise.distributions import Example, NoiseDistribution
from .noise.synthetic import (
    add_awgn,
    add_mixed_noise,
    add_rvin,
    add_signal_dependent_noise,
    noise_maps,
    signal_dependent_sigma,
)
from .ops.color import rgb_to_ycbcr, ycbcr_to_rgb
from .ops.metrics import difference_map, gd_err, psnr, ssim
from .ops.texture_maps import texture_targets, weak_texture_map
from .pixel_shuffle.histograms import calibrate_threshold, changing_factors
from .pixel_shuffle.noise_maps import estimate_noise
from .pixel_shuffle.refinement import pd_refine
from .pixel_shuffle.stride_selection import select_stride
from .pixel_shuffle.sub_images import pixel_shuffle_down, pixel_shuffle_up
from .serialization.loading import load
from .serialization.model_files import save
from .training.loop import train
from .training.recipes import get_recipe

__all__ = [
    "Backbone",
    "Example",
    "InputError",
    "Model",
    "NoiseDistribution",
    "NoiseProfile",
    "add_awgn",
    "add_camera_noise",
    "add_mixed_noise",
    "add_rvin",
    "add_signal_dependent_noise",
    "calibrate_threshold",
    "changing_factors",
    "denoise",
    "denoise_gaussian",
    "denoise_mosaic",
    "difference_map",
    "estimate_noise",
    "estimate_noise_profile",
    "evaluate",
    "gd_err",
    "get_recipe",
    "load",
    "noise_maps",
    "pd_refine",
    "pixel_shuffle_down",
    "pixel_shuffle_up",
    "psnr",
    "register",
    "rgb_to_ycbcr",
    "save",
    "select_stride",
    "signal_dependent_sigma",
    "ssim",
    "texture_targets",
    "train",
    "weak_texture_map",
    "ycbcr_to_rgb",
]
