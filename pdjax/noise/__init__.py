"""Synthetic noise, the simulated camera, and the distributions that recipes train on."""
