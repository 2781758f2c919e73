"""Configs, model files and checkpoints."""
