"""The basis method (Zhou et al.): a noise estimator E, and a denoiser R that reads its maps."""
