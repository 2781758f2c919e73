"""Backbones, and the methods that combine them into networks and models."""
