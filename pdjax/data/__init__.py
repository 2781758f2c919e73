"""Sources of training and evaluation images."""
