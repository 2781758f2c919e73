"""The estimate of a sensor's shot and read noise from one mosaic.

It need be right only within a factor of two: it determines the variance-stabilising transform, and
the model's own estimator then measures the noise that remains at each brightness.
"""

import numpy as np

# Texture only adds variance, so the fit follows this quantile of the blocks.
_QUANTILE = 0.25
# The variance at that quantile of blocks without texture, relative to the true variance.
_QUANTILE_BIAS = 0.85
# Candidates for read_variance / shot_variance. It is about (3 electrons)**2 * shot_variance.
_VARIANCE_RATIOS = np.geomspace(1e-5, 3, 48)
_TYPICAL_READ_ELECTRONS = 3
_PRIOR_WEIGHT = 5e-4
_MAX_CLIPPED_FRACTION = 0.01
_MIN_VARIANCE = 1e-12


def _measure_blocks(
    signal: np.ndarray, mask: np.ndarray, lag: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the variance of each colour in each block that is not clipped."""
    detail = signal
    for _ in range(2):
        length = detail.shape[1] - 2 * lag
        a, b, c = (detail[:, i * lag : i * lag + length] for i in range(3))
        detail = (a - 2 * b + c).swapaxes(1, 2)
    inner = np.s_[:, lag:-lag, lag:-lag]
    # With the channels first, NumPy's inner loops are long.
    weights, *terms = (
        np.ascontiguousarray(np.moveaxis(x, -1, 1))
        for x in (mask[inner], signal[inner], detail**2 / 36)
    )
    counts = np.maximum(weights.sum((2, 3)), 1)
    means, variances = ((x * weights).sum((2, 3)) / counts for x in terms)
    is_usable = ((signal >= 1).mean((1, 2)) < _MAX_CLIPPED_FRACTION) & (variances > 0)
    return means[is_usable].clip(0), variances[is_usable]


def estimate_sensor_noise(signal: np.ndarray, mask: np.ndarray, period: int) -> tuple[float, float]:
    """Fits `variance = shot_variance * signal + read_variance` by quantile regression.

    Args:
        signal: blocks (B, H, W, C), from 0 at the black level to 1 at the white level.
        mask: (B, H, W, 1 or 3), 1 where a colour was measured.
        period: the distance at which the pattern repeats, below H / 2.

    Returns:
        The shot variance and the read variance.
    """
    means, variances = _measure_blocks(signal, mask, period)
    if not means.size:
        return _MIN_VARIANCE, _MIN_VARIANCE
    log_shots = np.log(variances / (means + _VARIANCE_RATIOS[:, None]))
    log_shot = np.quantile(log_shots, _QUANTILE, -1)
    errors = log_shots - log_shot[:, None]
    losses = np.maximum(_QUANTILE * errors, (_QUANTILE - 1) * errors).mean(-1)
    # With one brightness, any ratio fits.
    prior_errors = np.log(_VARIANCE_RATIOS / _TYPICAL_READ_ELECTRONS**2) - log_shot
    best = np.argmin(losses + _PRIOR_WEIGHT * prior_errors**2)
    shot_variance = float(np.exp(log_shot[best])) / _QUANTILE_BIAS
    return shot_variance, max(shot_variance * _VARIANCE_RATIOS[best], _MIN_VARIANCE)
