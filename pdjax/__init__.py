"""Denoising of real photographs in JAX: pixel-shuffle refinement and texture-adaptive models."""

import lazy_loader

# The names are listed in __init__.pyi, and imported on first use: `pdjax --help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
