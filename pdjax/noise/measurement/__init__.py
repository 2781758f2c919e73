"""Measured data: microscopes, telescopes and coherent imaging. Their noise has a mean of 0."""
