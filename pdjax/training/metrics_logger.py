"""A run's progress bar, validation and TensorBoard events."""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import tensorboardX
from tqdm import tqdm

from pdjax.data.patch_sampler import Patches
from pdjax.models.base import Model
from pdjax.ops.metrics import psnr
from pdjax.serialization import storage
from pdjax.training.recipe import Recipe
from pdjax.training.step import generate_examples

VALIDATION_PATCH_COUNT = 32
_DISPLAYED_PATCH_COUNT = 8
_LOG_INTERVAL = 50
# Without a limit, noise-free patches would dominate the mean.
_MAX_VALIDATION_PSNR = 60


class MetricsLogger:
    """Logs to RUN/tensorboard. Events for a remote run are uploaded at each validation."""

    def __init__(
        self, path: storage.AnyPath, recipe: Recipe, start: int, validation: Patches
    ) -> None:
        self._recipe, self._patches, self._directory = recipe, validation, path / "tensorboard"
        self._staging = tempfile.TemporaryDirectory() if storage.is_remote(path) else None
        local_directory = Path(self._staging.name if self._staging else self._directory)
        self._writer = tensorboardX.SummaryWriter(str(local_directory), purge_step=start + 1)
        self._progress_bar = tqdm(total=recipe.steps, initial=start, unit="step", disable=None)
        self._losses: list[float] = []
        self._wait_seconds, self._interval_start = 0.0, time.monotonic()
        self._latest: dict[str, str] = {}

    def record_step(self, step: int, step_count: int, loss: float, wait_seconds: float) -> None:
        """Records one step, which spent `wait_seconds` waiting for data."""
        self._losses.append(loss)
        self._wait_seconds += wait_seconds
        self._progress_bar.total = step_count
        self._progress_bar.update()
        if step % _LOG_INTERVAL and step != step_count:
            return
        rate = self._recipe.optimizer.compute_learning_rate(step - 1, step_count, np)
        seconds = time.monotonic() - self._interval_start + 1e-9
        self._writer.add_scalar("train/learning_rate", float(rate), step)
        self._log_scalar("train/loss", float(np.mean(self._losses)), step)
        self._log_scalar("train/seconds_per_step", seconds / len(self._losses), step)
        self._log_scalar("train/waiting_for_data", self._wait_seconds / seconds, step)
        self._losses, self._wait_seconds, self._interval_start = [], 0.0, time.monotonic()

    def validate_model(self, step: int, model: Model) -> None:
        """Scores `model` on the same noisy patches at every call."""
        keys = jax.random.split(jax.random.key(0), len(self._patches.clean))
        noisy, clean, _ = generate_examples(
            self._recipe.noise, keys, self._patches, jax.default_backend()
        )
        denoised = jax.jit(type(model).__call__)(model, noisy)
        scores = np.minimum(psnr(clean, denoised), _MAX_VALIDATION_PSNR)
        self._log_scalar("validation/psnr", float(scores.mean()), step)
        rows = [
            np.hstack([*np.asarray(x)[:_DISPLAYED_PATCH_COUNT]]) for x in (noisy, denoised, clean)
        ]
        image = np.vstack(rows).clip(0, 1)
        self._writer.add_image("validation/noisy_denoised_clean", image, step, dataformats="HWC")
        self._writer.flush()
        self._upload_events()
        tqdm.write(f"step {step}: " + ", ".join(" ".join(item) for item in self._latest.items()))

    def _log_scalar(self, tag: str, value: float, step: int) -> None:
        self._writer.add_scalar(tag, value, step)
        self._latest[tag.rpartition("/")[2]] = f"{value:.4g}"
        self._progress_bar.set_postfix(self._latest, refresh=False)

    def _upload_events(self) -> None:
        if self._staging:
            storage.copy_tree(Path(self._staging.name), self._directory)

    def close(self) -> None:
        """Flushes the events, and removes the progress bar."""
        self._progress_bar.close()
        self._writer.close()
        self._upload_events()
