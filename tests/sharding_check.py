"""Run by test_transforms.py, in a process with four CPU devices."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import pdjax
from tests.support import add_white_noise, build_random_model, load_photograph

TINY = "{kind: unet, widths: [4], blocks: [1]}"


def check_sharding():
    photo, basis = (
        build_random_model(recipe.net, recipe.calibration)
        for name, overrides in (
            ("photo", [f"net.coarse_backbone={TINY}", "net.estimator.pattern_width=0"]),
            ("basis", ["net.gate_width=4", "net.gate_refinements=0"]),
        )
        for recipe in [pdjax.get_recipe(name, [f"net.backbone={TINY}", *overrides])]
    )
    images = np.stack([add_white_noise(load_photograph(32, 32), seed=seed) for seed in range(4)])
    spec = PartitionSpec("batch")
    explicit, automatic = jax.make_mesh((4,), ("batch",)), Mesh(jax.devices(), "batch")

    for function in (
        lambda x: photo(x),
        lambda x: pdjax.pd_refine(basis, x),
        lambda x: pdjax.pd_refine(lambda y: (y + y[::-1]) / 2, x),
    ):
        expected = jax.jit(function)(images)
        mapped = jax.shard_map(function, mesh=automatic, in_specs=spec, out_specs=spec)
        for candidate, mesh in ((function, explicit), (function, automatic), (mapped, automatic)):
            sharded = jax.device_put(images, NamedSharding(mesh, spec))
            compiled = jax.jit(candidate).lower(sharded).compile()
            assert "all-gather" not in compiled.as_text(), mesh
            actual = compiled(sharded)
            assert actual.addressable_shards[0].data.shape == (1, 32, 32, 3)
            np.testing.assert_allclose(actual, expected, atol=1e-4)
    sharded, compilations = jax.device_put(images, NamedSharding(explicit, spec)), []
    basis(sharded, sigma=0.1), photo(sharded)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.extend([event] * ("compile" in event))
    )
    eager, _ = basis(sharded, sigma=0.1), photo(sharded)
    assert not compilations
    np.testing.assert_allclose(eager, basis(images, sigma=0.1), atol=1e-4)


if __name__ == "__main__":
    check_sharding()
