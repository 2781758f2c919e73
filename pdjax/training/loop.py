"""The training loop."""

import collections
import contextlib
import dataclasses
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from pdjax.data.patch_sampler import Patches, PatchSampler
from pdjax.data.sources import GENERATED, describe_spec, normalize_specs, open_sources
from pdjax.errors import InputError
from pdjax.models.base import Model
from pdjax.ops.validation import check_static_integer
from pdjax.serialization.loading import ModelSource, resolve_model
from pdjax.serialization.storage import translate_storage_errors
from pdjax.training import stopping
from pdjax.training.metrics_logger import VALIDATION_PATCH_COUNT, MetricsLogger
from pdjax.training.recipe import Recipe
from pdjax.training.run_directory import RunDirectory
from pdjax.training.step import (
    build_train_step,
    get_local_devices,
    join_shards,
    replicate_state,
    select_devices,
)
from pdjax.utils.cores import count_usable_cores
from pdjax.utils.prefetch import prefetch_map

_PREFETCHED_BATCH_COUNT = 8
_QUEUED_STEP_COUNT = 2
_MAX_LOADERS_PER_DEVICE = 6


def _create_sampler(recipe: Recipe, specs: list[Any], generated_probability: float) -> PatchSampler:
    return PatchSampler(
        open_sources(specs, patch_size=recipe.patch, generated_probability=generated_probability),
        patch_size=recipe.patch,
        channels=recipe.net.channels,
        augmentation=recipe.augment,
        seed=recipe.seed,
    )


def _prefetch_batches(
    sampler: PatchSampler, recipe: Recipe, start: int, devices: Sequence[Any]
) -> Iterator[Patches]:
    """Yields this host's part of each step's batch. Each device's shard is a task of its own."""
    local_devices = get_local_devices(devices)
    count, first_shard = recipe.batch // len(devices), jax.process_index() * len(local_devices)

    def load_shard(task: tuple[int, int]) -> Patches:
        step, shard = task
        patches = sampler.sample_batch(step * recipe.batch + (first_shard + shard) * count, count)
        return jax.device_put(jax.tree.map(lambda x: x[None], patches), local_devices[shard])

    indices = range(len(local_devices))
    max_loader_count = _MAX_LOADERS_PER_DEVICE * len(indices)
    shards = prefetch_map(
        load_shard,
        ((step, shard) for step in range(start, recipe.steps) for shard in indices),
        buffer_size=_PREFETCHED_BATCH_COUNT * len(indices),
        worker_count=min(max(count_usable_cores() - len(indices), 1), max_loader_count),
    )
    for _ in range(start, recipe.steps):
        yield join_shards([next(shards) for _ in indices], local_devices)


def _read_loss(loss: jax.Array, step: int) -> float:
    if not math.isfinite(value := float(loss)):
        raise InputError(
            f"the loss is {value} at step {step}. The last checkpoint is unchanged; "
            "try a lower optimizer.learning_rate"
        )
    return value


def train(
    recipe: Recipe,
    output_directory: str | os.PathLike[str],
    *,
    data: Any = GENERATED,
    validation: Any = (),
    init: ModelSource | None = None,
    save_every: int = 1000,
    keep: int = 5,
    minutes: float | None = None,
) -> Model:
    """Trains a model, or resumes from the newest checkpoint in `output_directory`.

    Args:
        recipe: from `get_recipe`.
        output_directory: for checkpoints and TensorBoard events; local, or such as gs://BUCKET/RUN.
        data: a source or a list of sources. A source is a directory, "tfds:NAME", "generated",
            "graphics", a list of clean arrays, or a list of (noisy, clean) tuples of arrays.
        validation: sources of the validation patches; by default, other patches of `data`.
        init: the model whose weights a new run starts from.
        save_every: the number of steps between checkpoints, each followed by a validation.
        keep: the number of checkpoints to keep.
        minutes: a time limit, to which the run and its learning rate schedule are shortened.

    Returns:
        The model with the averaged weights.

    >>> import pdjax
    >>> model = train(pdjax.get_recipe("texture"), "runs/mine", data="photos")  # doctest: +SKIP
    """
    if not isinstance(recipe, Recipe):
        raise InputError(f"recipe must be a result of get_recipe, not {recipe!r}")
    check_static_integer(save_every, "save_every")
    check_static_integer(keep, "keep")
    recipe = recipe.apply_overrides(())
    planner, devices = stopping.StepPlanner(recipe.steps, minutes), select_devices(recipe.batch)
    specs, validation_specs = normalize_specs(data), normalize_specs(validation)
    descriptions, run = [*map(describe_spec, specs)], RunDirectory(output_directory)
    initial_model = None if init is None else resolve_model(init)
    with contextlib.ExitStack() as stack:
        stack.enter_context(translate_storage_errors(run.path))
        stack.enter_context(run.acquire_lock())
        saved = run.create_initial_state(recipe, descriptions, initial_model)
        start = int(saved.step)
        if stopping.compute_max_over_hosts(start) != start:
            raise InputError(
                f"the hosts see different checkpoints in {run.path}; all must share it"
            )
        if start == recipe.steps:
            return recipe.build_model(saved.average)
        sampler = _create_sampler(recipe, specs, recipe.generated_probability)
        logger = None
        if jax.process_index() == 0:
            held_out = _create_sampler(recipe, validation_specs, 0) if validation_specs else sampler
            patches = held_out.sample_validation_batch(VALIDATION_PATCH_COUNT)
            logger = stack.enter_context(
                contextlib.closing(MetricsLogger(run.path, recipe, start, patches))
            )
        signals = stack.enter_context(stopping.record_signals())
        batches = _prefetch_batches(sampler, recipe, start, devices)
        train_step, state = build_train_step(recipe, devices), replicate_state(saved, devices)
        queued: collections.deque[tuple[int, jax.Array, float]] = collections.deque()
        for step in itertools.count(start + 1):
            planner.update_step_count(step)
            wait_start, patches, wait_end = time.monotonic(), next(batches), time.monotonic()
            state, loss = train_step(state, patches, np.int32(planner.step_count))
            queued.append((step, loss, wait_end - wait_start))
            stop_signal = stopping.agree_on_signal(signals, step)
            is_last = step == planner.step_count
            should_save = stop_signal or is_last or step % save_every == 0
            # The device stays busy only if the next steps are queued before a loss is read.
            while len(queued) > (0 if should_save else _QUEUED_STEP_COUNT):
                finished_step, loss, wait_seconds = queued.popleft()
                value = _read_loss(loss, finished_step)
                if logger:
                    logger.record_step(finished_step, planner.step_count, value, wait_seconds)
            if should_save:
                saved = jax.tree.map(np.array, state)  # A copy, since the next step donates it.
                saved_recipe = dataclasses.replace(recipe, steps=step) if is_last else recipe
                run.save_state(saved_recipe, descriptions, saved, keep)
                if logger and not stop_signal:
                    logger.validate_model(step, recipe.build_model(saved.average))
                stopping.compute_max_over_hosts(0)  # No host exits before process 0 has saved.
            if stop_signal:
                raise stopping.TrainingInterrupted(step, stop_signal)
            if is_last:
                break
    return recipe.build_model(jax.device_put(saved.average))
