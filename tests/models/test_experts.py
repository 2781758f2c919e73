import numpy as np

from pdjax.models.experts import replace_experts


def test_replace_experts_moves_each_weight_to_its_replacement():
    actual = replace_experts(np.float32([0.125, 0.5, 0.375]), (0, 2, 2))
    np.testing.assert_array_equal(actual, [0.125, 0, 0.875])


def test_replace_experts_ignores_replacements_for_another_expert_count():
    weights = np.float32([0.25, 0.75])
    np.testing.assert_array_equal(replace_experts(weights, (0, 2, 2)), weights)
    assert replace_experts(None, (0, 2, 2)) is None
