"""Decoding and encoding of image files, with their metadata."""
