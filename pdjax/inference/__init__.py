"""Tiled denoising of arrays and files."""
