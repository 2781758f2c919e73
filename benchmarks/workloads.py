"""What is timed. Each function prepares its inputs and returns the call, and imports only then."""

import dataclasses
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.images import Size, generate_float_batch, generate_mosaic, generate_noisy_image
from benchmarks.timing import Workload


def _load_model(name: str, dtype: str | None) -> Any:
    """A bundled model, or for "authors" their architecture with random weights."""
    import jax

    import pdjax
    from pdjax.models.backbones.dncnn import DnCNN
    from pdjax.models.basis.network import BasisNet
    from pdjax.models.registry import build_model, initialize_variables

    if name != "authors":
        return pdjax.load(name, dtype=dtype)
    net = BasisNet(DnCNN(20), estimator=DnCNN(3))
    model = build_model(net, initialize_variables(jax.random.key(0), net))
    return model.replace(dtype=pdjax.load(dtype=dtype).dtype)


def prepare_denoise(name: str, size: Size, dtype: str | None = None, **options: Any) -> Workload:
    import pdjax

    model, image = _load_model(name, dtype), generate_noisy_image(size)
    return lambda: pdjax.denoise(image, model, **options)


def prepare_mosaic(size: Size) -> Workload:
    import pdjax

    mosaic = generate_mosaic(size)
    return lambda: pdjax.denoise_mosaic(mosaic, "RGGB", white_level=65535)


def prepare_gaussian(size: Size, normalized: bool) -> Workload:
    import jax

    import pdjax

    model, image = pdjax.load("basis"), generate_float_batch(1, size)[0]
    function = jax.jit(pdjax.denoise_gaussian if normalized else lambda m, x, s: m(x, sigma=s))
    return lambda: function(model, image, 0.1).block_until_ready()


def prepare_torch_pd(size: Size, best: bool = False) -> Workload:
    from benchmarks.torch_baselines import Pipeline

    pipeline, image = Pipeline(best=best), generate_noisy_image(size)
    return lambda: pipeline(image)


def prepare_non_local_means(size: Size) -> Workload:
    import cv2

    image = generate_noisy_image(size)
    return lambda: cv2.fastNlMeansDenoisingColored(image, None, 5, 5)


def prepare_directory(directory: Path) -> Workload:
    """`pdjax.denoise` on a directory's images, already in memory."""
    import pdjax
    from pdjax.image_io.formats import find_images
    from pdjax.image_io.reading import read_colors

    images = [read_colors(path) for path in find_images(directory, recursive=False)]
    return lambda: [pdjax.denoise(image).shape for image in images]


def prepare_command(*arguments: object) -> Workload:
    line = [sys.executable, "-m", "pdjax", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def prepare_compilation(size: Size) -> Workload:
    import jax

    import pdjax

    model, image = pdjax.load("basis"), generate_float_batch(1, size)[0]
    jax.config.update("jax_enable_compilation_cache", False)

    def workload() -> None:
        jax.clear_caches()
        jax.jit(pdjax.pd_refine).lower(model, image).compile()

    return workload


def prepare_training_step(name: str, batch: int, precision: Any = "auto") -> Workload:
    import jax

    from pdjax.cli.cpu_setup import configure_cpu_training

    configure_cpu_training()
    from pdjax.data.patch_sampler import Patches
    from pdjax.models.registry import initialize_variables
    from pdjax.training.recipes import RECIPES
    from pdjax.training.step import (
        build_train_step,
        create_train_state,
        replicate_state,
        select_devices,
    )

    recipe = dataclasses.replace(RECIPES[name], batch=batch, precision=precision)
    clean, devices = (
        np.uint16(generate_float_batch(batch, (recipe.patch,) * 2) * 65535),
        select_devices(batch),
    )
    patches = jax.tree.map(
        lambda x: x.reshape(len(devices), -1, *x.shape[1:]),
        Patches(clean, None, np.zeros(batch, bool)),
    )
    variables = initialize_variables(jax.random.key(0), recipe.net)
    state = replicate_state(create_train_state(recipe, variables), devices)
    train_step = build_train_step(recipe, devices)

    def run_step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(train_step(state, patches, np.int32(recipe.steps)))

    return run_step


def prepare_function(size: Size) -> Workload:
    import pdjax
    from pdjax.ops.filters import box_blur

    image, function = generate_noisy_image(size), lambda x: box_blur(x, 5)
    return lambda: pdjax.denoise(image, function, halo=2)


def prepare_sharded(size: Size, device_count: int) -> Workload:
    import jax

    import pdjax

    jax.config.update("jax_num_cpu_devices", device_count)
    mesh, model = jax.make_mesh((device_count,), ("batch",)), pdjax.load()
    sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
    images, denoise = (
        jax.device_put(generate_float_batch(2, size), sharding),
        jax.jit(lambda x: model(x)),
    )
    return lambda: denoise(images).block_until_ready()


def prepare_torch_training_step(name: str, batch: int) -> Workload:
    from benchmarks.torch_baselines import PaperLoss, Trainer, UNetLoss
    from pdjax.training.recipes import RECIPES

    backbone: Any = RECIPES[name].net.backbone
    trainer = Trainer(
        UNetLoss(backbone.widths, backbone.blocks) if name == "photo" else PaperLoss()
    )
    patches = generate_float_batch(batch, (RECIPES[name].patch,) * 2)
    return lambda: trainer(patches)
