"""The residual method: one blind network that predicts the noise."""
