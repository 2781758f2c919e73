"""Pixel-shuffle down-sampling (PD): sub-images, refinement and stride selection."""
