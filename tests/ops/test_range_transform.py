import numpy as np
import pytest

from pdjax.ops.range_transform import RangeTransform


def test_only_isolated_peaks_are_attenuated():
    transform, image = RangeTransform(0, 1, 0.001), np.full((32, 64, 1), 0.0005, np.float32)
    image[16, 8], image[16, 20], image[:, 40:] = 0.001, 0.1, 0.1
    factors = np.asarray(transform.compute_peak_attenuation(transform.apply(image)))[..., 0]
    assert factors[16, 20] == pytest.approx(0.023, rel=0.1)
    assert (factors[:, :40] < 1).sum() == 1
    assert (factors[:, 44:] == 1).all()
