import chex
import jax
import numpy as np

from pdjax.training.optimizer import Optimizer, export_optimizer_state, import_optimizer_state


def test_learning_rate_schedule():
    optimizer = Optimizer(learning_rate=1, warmup=1, decay_fraction=0.4, final_factor=0.1)
    expected = [0.5, 1, 1, 1, 1, 1, 0.775, 0.55, 0.325, 0.1]
    np.testing.assert_allclose(optimizer.compute_learning_rate(np.arange(10), 10), expected, 1e-6)


def test_muon_orthogonalizes_kernel_updates_and_leaves_heads_to_adam():
    rng = np.random.default_rng(0)
    gradient = np.float32(rng.normal(size=(3, 3, 4, 8)) * np.geomspace(1, 10, 8))
    params = {"layer": {"kernel": 0 * gradient}, "head": {"kernel": 0 * gradient}}
    optimizer = Optimizer("muon").build_transformation()
    updates, state = optimizer.update(
        jax.tree.map(lambda _: gradient, params), optimizer.init(params), params
    )
    singular_values = np.linalg.svd(updates["layer"]["kernel"].reshape(36, 8), compute_uv=False)
    np.testing.assert_allclose(singular_values, 0.2 * 36**0.5, rtol=0.35)
    np.testing.assert_allclose(updates["head"]["kernel"] / np.sign(gradient), -1.47, atol=0.01)
    exported = export_optimizer_state(state)
    assert exported["muon"]["mu"].keys() == {"layer"} and exported["adam"]["nu"].keys() == {"head"}
    chex.assert_trees_all_equal(import_optimizer_state(exported, optimizer.init(params)), state)
