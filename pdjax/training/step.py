"""One training step, as a pure function over all devices."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pdjax.data.patch_sampler import Patches
from pdjax.errors import InputError
from pdjax.models.backbones.base import DEVICE_AXIS, ForwardOptions
from pdjax.models.configs import LossInputs
from pdjax.models.experts import select_expert, stack_experts, store_expert
from pdjax.models.registry import initialize_variables
from pdjax.noise.distributions import Example, NoiseDistribution, build_example
from pdjax.noise.sampling import select_index
from pdjax.ops.fusion import materialize
from pdjax.tiling.host_image import to_unit_range
from pdjax.training.recipe import Recipe

# Early in a run, the moving average spans this fraction of the steps, and forgets the start.
_EMA_WARMUP_FRACTION = 0.1
_GOLDEN_RATIO_FRACTION = (5**0.5 - 1) / 2


class TrainState(NamedTuple):
    """`average` is the moving average of `variables`, and is what a run exports."""

    step: Any
    variables: dict[str, Any]
    average: dict[str, Any]
    optimizer: Any


TrainStep = Callable[[TrainState, Patches, Any], tuple[TrainState, jax.Array]]


@jax.jit(static_argnums=0)
def initialize_train_state(recipe: Recipe, variables: dict[str, Any]) -> TrainState:
    """Returns the state at step 0."""
    expert_count = recipe.net.expert_count
    params = select_expert(variables["params"], expert_count, 0)
    optimizer_state = recipe.optimizer.build_transformation().init(params)
    return TrainState(
        jnp.int32(0), variables, variables, stack_experts(optimizer_state, expert_count)
    )


def create_train_state(recipe: Recipe, variables: dict[str, Any]) -> TrainState:
    """Is `initialize_train_state`, as NumPy arrays."""
    return jax.device_get(initialize_train_state(recipe, variables))


def describe_step_inputs(recipe: Recipe, device_count: int) -> tuple[TrainState, Patches, Any]:
    """Returns the shapes and dtypes of a step's arguments, with which it can be lowered."""
    state = jax.eval_shape(
        lambda key: initialize_train_state(recipe, initialize_variables(key, recipe.net)),
        jax.random.key(0),
    )
    shape = device_count, recipe.batch // device_count
    clean: Any = jax.ShapeDtypeStruct(
        (*shape, recipe.patch, recipe.patch, recipe.net.channels), "u2"
    )
    is_paired: Any = jax.ShapeDtypeStruct(shape, bool)
    return state, Patches(clean, None, is_paired), np.int32(recipe.steps)


def select_devices(batch_size: int) -> Sequence[Any]:
    """Returns the devices of all hosts or, on one CPU host, as many as divide `batch_size`."""
    devices = jax.devices()
    if jax.default_backend() == "cpu" and jax.process_count() == 1:
        return devices[: max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)]
    if batch_size % len(devices):
        raise InputError(f"batch={batch_size} is not divisible among {len(devices)} devices")
    return devices


def replicate_state(state: TrainState, devices: Sequence[Any]) -> TrainState:
    """Gives `state` the sharding that a step returns, so that the step compiles once."""
    replicate = jax.pmap(
        lambda tree, _: jax.tree.map(jnp.copy, tree),
        DEVICE_AXIS,
        in_axes=(None, 0),
        out_axes=None,
        devices=devices,
    )
    return replicate(state, np.zeros(len(devices) // jax.process_count()))


def get_local_devices(devices: Sequence[Any]) -> list[Any]:
    """Returns those of `devices` that belong to this process."""
    return [device for device in devices if device.process_index == jax.process_index()]


def join_shards(shards: Sequence[Patches], local_devices: Sequence[Any]) -> Patches:
    """Joins arrays (1, N, ...), one on each device, to the input of a step, without a copy."""
    sharding = NamedSharding(Mesh(local_devices, DEVICE_AXIS), PartitionSpec(DEVICE_AXIS))

    def join_arrays(*arrays: jax.Array) -> jax.Array:
        shape = len(arrays), *arrays[0].shape[1:]
        return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

    return jax.tree.map(join_arrays, *shards)


@jax.jit(static_argnums=(0, 3))
def generate_examples(
    noise: NoiseDistribution,
    keys: jax.Array,
    patches: Patches,
    platform: str,
    component_index: jax.Array | None = None,
) -> Example:
    """Adds noise, from one of `keys`, to each patch that has no real noisy counterpart.

    On the `platform` "cpu", a loop skips the stages that an example does not use. A
    `component_index` restricts all examples to that component of `noise`.
    """

    def generate_example(key: jax.Array, clean: Any, noisy: Any, is_paired: Any) -> Example:
        clean = to_unit_range(clean)
        if component_index is None:
            result = noise(key, clean)
        else:
            result = noise.sample_component(key, clean, component_index)
        example = result if isinstance(result, Example) else build_example(result, clean)
        chex.assert_equal_shape([example.noisy, example.clean, clean])
        if noisy is None:
            return example
        real = build_example(to_unit_range(noisy), clean)
        return jax.tree.map(lambda a, b: jnp.where(is_paired, a, b), real, example)

    if platform == "cpu":
        return materialize(jax.lax.map(lambda row: generate_example(*row), (keys, *patches)))
    return materialize(jax.vmap(generate_example)(keys, *patches))


def derive_example_keys(step_key: jax.Array, local_batch_size: int) -> jax.Array:
    """Derives PRNG keys from each example's global index, independently of the device count.

    Returns:
        Keys for the noise and for the loss, of shape (2, local_batch_size).
    """
    indices = jax.lax.axis_index(DEVICE_AXIS) * local_batch_size + jnp.arange(local_batch_size)
    return jax.vmap(lambda i: jax.random.split(jax.random.fold_in(step_key, i)), out_axes=1)(
        indices
    )


def select_expert_index(recipe: Recipe, step: jax.Array, has_pairs: bool) -> jax.Array:
    """Returns the expert that `step` trains on its component of the noise.

    Multiples of the golden ratio spread each expert's steps evenly. Real pairs train the first.
    """
    probabilities = (1,) if has_pairs else recipe.noise.component_probabilities
    uniform = step.astype(jnp.uint32) * np.uint32(_GOLDEN_RATIO_FRACTION * 2**32) / 2.0**32
    return select_index(uniform, probabilities).clip(max=recipe.net.expert_count - 1)


def build_train_step(
    recipe: Recipe, devices: Sequence[Any], platform: str | None = None
) -> TrainStep:
    """Returns a function from (state, sharded patches, the run's step count) to (state, loss).

    It donates the state. The step count is an argument, so extending a run needs no compilation.
    `platform` selects the dtype and the use of loops; by default, it is that of `devices`.
    """
    optimizer = recipe.optimizer.build_transformation()
    expert_count = recipe.net.expert_count
    platform = platform or devices[0].platform
    forward_options = ForwardOptions(train=True, dtype=recipe.resolve_dtype(platform))

    def map_frozen(function: Callable[[jax.Array], jax.Array], params: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, leaf: leaf if recipe.objective.is_trainable(path) else function(leaf),
            params,
        )

    def train_step(state: TrainState, patches: Patches, step_count: Any) -> Any:
        step_key = jax.random.fold_in(jax.random.key(recipe.seed), state.step)
        noise_keys, loss_keys = derive_example_keys(step_key, len(patches.clean))
        index = select_expert_index(recipe, state.step, patches.noisy is not None)
        component_index = index if expert_count > 1 else None
        batch = generate_examples(recipe.noise, noise_keys, patches, platform, component_index)
        stacked = state.variables, state.optimizer
        variables, optimizer_state = select_expert(stacked, expert_count, index)

        def compute_loss(params: Any) -> Any:
            return recipe.net.apply(
                {**variables, "params": map_frozen(jax.lax.stop_gradient, params)},
                LossInputs(batch, loss_keys, forward_options, index),
                method=lambda net, inputs: recipe.objective.compute_loss(net, inputs),
                mutable="batch_stats",
                rngs={"dropout": jax.random.fold_in(loss_keys[0], 2)},
            )

        params = variables["params"]
        (loss, statistics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
        loss, gradients = jax.lax.pmean((loss, gradients), DEVICE_AXIS)
        # Without jit, Muon's loop for each matrix is unrolled. A GPU runs loops from the host.
        with jax.disable_jit(platform != "cpu"):
            updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        learning_rate = recipe.optimizer.compute_learning_rate(state.step, step_count)
        params = optax.tree.add_scale(params, learning_rate, map_frozen(jnp.zeros_like, updates))
        updated = {**variables, **statistics, "params": params}, optimizer_state
        new_variables, optimizer_state = store_expert(stacked, expert_count, index, updated)
        weight = jnp.maximum(1 - recipe.ema_decay, 1 / (1 + _EMA_WARMUP_FRACTION * state.step))
        average: Any = optax.incremental_update(new_variables, state.average, weight)
        return TrainState(state.step + 1, new_variables, average, optimizer_state), loss

    return jax.pmap(
        train_step,
        DEVICE_AXIS,
        in_axes=(None, 0, None),
        out_axes=None,
        devices=devices,
        donate_argnums=0,
    )
