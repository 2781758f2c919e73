"""A randomly parameterised camera, with one module for each stage. Images are (H, W, C)."""
