"""The convolutional networks that any method can use."""
