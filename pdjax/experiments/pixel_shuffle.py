"""The tables and figures of Zhou et al."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pdjax.evaluation.scoring import DenoiseFunction
from pdjax.experiments.runs import ExperimentRun
from pdjax.inference.denoiser import Denoiser
from pdjax.models.backbones.dncnn import DnCNN
from pdjax.models.base import Model
from pdjax.models.basis.network import BasisNet
from pdjax.models.basis.objective import BasisObjective
from pdjax.models.basis.statistics import plan_changing_factors, plan_stride
from pdjax.noise.synthetic import MAX_SIGMA
from pdjax.pixel_shuffle.lag_ratios import MAX_STRIDE
from pdjax.pixel_shuffle.refinement import pd_refine
from pdjax.pixel_shuffle.stride_selection import select_stride_from_factors
from pdjax.serialization.loading import load
from pdjax.tiling.host_image import HostImage
from pdjax.tiling.statistics import run_plan
from pdjax.training.optimizer import Optimizer
from pdjax.training.recipes import RECIPES
from pdjax.utils import plotting
from pdjax.utils.text import format_table


def _train_paper_model(run: ExperimentRun, name: str) -> Model:
    """Trains a paper's recipe. On a CPU, all of them get the same smaller network and batch."""
    optimizer = Optimizer(learning_rate=2e-3, warmup=50, decay_fraction=0.8)
    recipe = dataclasses.replace(RECIPES[name], optimizer=optimizer, ema_decay=0.995)
    if jax.default_backend() == "cpu":
        net: Any = dataclasses.replace(recipe.net, backbone=DnCNN(7, 32))
        objective = recipe.objective
        if isinstance(net, BasisNet):
            net = dataclasses.replace(net, estimator=DnCNN(5, 16))
            objective = BasisObjective(alternate_blind=True)
        recipe = dataclasses.replace(recipe, net=net, objective=objective, patch=32, batch=8)
    return run.train_model(name, recipe)


def _get_basis_models(run: ExperimentRun, recipe_name: str = "paper-basis") -> dict[str, Model]:
    """Returns the paper's own form, and the bundled model."""
    return {"paper basis": _train_paper_model(run, recipe_name), "basis": load("basis")}


def compare_on_mixed_noise(run: ExperimentRun) -> None:
    """PD Table 1: Gaussian and impulse noise on Set12, which stands in for Set20."""
    levels = {f"({s}, {r})": (s, r) for s in (10, 20) for r in (0.15, 0.3)}
    sets = {
        title: run.open_synthetic_set("set12", f"mixed:{s},{r}") for title, (s, r) in levels.items()
    }
    baseline = _train_paper_model(run, "paper-dncnn-mixed")
    models = _get_basis_models(run, "paper-basis-gray")

    def build_denoisers(title: str) -> Mapping[str, DenoiseFunction]:
        sigma, ratio = levels[title]
        denoisers = {"DnCNN-B": Denoiser(baseline)}
        for name, model in models.items():
            denoisers[f"{name}, blind"] = Denoiser(model, stride=1)
            denoisers[f"{name}, non-blind"] = Denoiser(
                model, stride=1, sigma=sigma / 255, impulse=ratio
            )
        return denoisers

    run.compare_denoisers(sets, build_denoisers)


def compare_on_signal_dependent_noise(run: ExperimentRun) -> None:
    """PD Table 2: signal-dependent noise on CBSD68."""
    sets = {
        f"({s}, {c})": run.open_synthetic_set("cbsd68", f"signal:{s},{c}")
        for s in (20, 40)
        for c in (10, 20)
    }
    denoisers = {
        "DnCNN-B": Denoiser(_train_paper_model(run, "paper-dncnn-awgn")),
        **{name: Denoiser(model, stride=1) for name, model in _get_basis_models(run).items()},
    }
    run.compare_denoisers(sets, denoisers)


def compare_with_and_without_pd(run: ExperimentRun) -> None:
    """PD Table 3: white-noise denoisers on real noise, with and without PD."""
    sets, baseline = run.open_real_sets(), _train_paper_model(run, "paper-dncnn-awgn")
    denoisers: dict[str, DenoiseFunction] = {
        "DnCNN-B": Denoiser(baseline),
        "DnCNN-B +PD": functools.partial(jax.jit(pd_refine), baseline),
    }
    for (name, model), stride in itertools.product(_get_basis_models(run).items(), (1, 2, "auto")):
        denoisers[f"{name}, stride {stride}"] = Denoiser(model, stride=stride)
    run.compare_denoisers(sets, denoisers, ("psnr", "ssim"))


def compare_refinement_variants(run: ExperimentRun) -> None:
    """PD Table 4: the steps of the refinement."""
    settings = (1, "full"), (3, "full"), (2, "I"), (2, "DI"), (2, "full")
    denoisers = {
        f"{name}, s={s}, {v}": Denoiser(model, stride=s, variant=v)
        for name, model in _get_basis_models(run).items()
        for s, v in settings
    }
    run.compare_denoisers(run.open_real_sets(), denoisers, ("psnr", "ssim"))


def plot_changing_factors(run: ExperimentRun) -> None:
    """PD Figure 4: the estimated level and r_s against the stride, and the strides chosen."""
    model = _train_paper_model(run, "paper-basis")
    sets = {
        f"AWGN {s}": run.open_synthetic_set("cbsd68", f"awgn:{s}") for s in (5, 25, 50)
    } | run.open_real_sets()
    levels, factors, rows = {}, {}, []
    for title, evaluation_set in sets.items():
        results, default_strides = [], []
        for example in evaluation_set:
            image = HostImage(example.noisy)
            results.append(run_plan(plan_changing_factors(model), image))
            default_strides.append(run_plan(plan_stride(model, image.pixels.shape[-1]), image))
        sigma = [
            [np.split(s.mean, 2)[0].mean() * MAX_SIGMA * 255 for s in row] for row, _ in results
        ]
        changes = np.stack([image_factors for _, image_factors in results])
        levels[title], factors[title] = np.mean(sigma, 0), np.median(changes, 0)
        chosen = default_strides, select_stride_from_factors(changes)
        counts = (np.bincount(strides, minlength=MAX_STRIDE + 1)[1:] for strides in chosen)
        rows.append([title, " ".join(f"{r:.4f}" for r in factors[title]), *map(str, counts)])
        run.record_values(
            evaluation_set, {"levels": np.array(sigma).tolist(), "factors": changes.tolist()}
        )
    headings = "", "median r_1 .. r_4", "images at stride 1 .. 4", "by the paper's rule"
    run.paragraphs.append(format_table(headings, rows))
    figure, axes = plotting.create_figure(1, 2)
    strides = range(1, MAX_STRIDE + 2)
    plotting.draw_lines(axes[0], strides, levels, xlabel="stride s", ylabel="mean estimated level")
    plotting.draw_lines(axes[1], strides[:-1], factors, xlabel="stride s", ylabel="median r_s")
    run.save_figure(figure)


def compare_on_defective_pixels(run: ExperimentRun) -> None:
    """PD Figure 7: defective pixels, after training with and without impulses."""
    evaluation_set = run.open_synthetic_set("cbsd68", "mixed:10,0.005")
    # The noise is white, so the paper's stride of 2 would cost more than the defects do.
    denoisers = {
        "paper basis, AWGN only": Denoiser(_train_paper_model(run, "paper-basis-awgn"), stride=1),
        "paper basis, AWGN and RVIN": Denoiser(_train_paper_model(run, "paper-basis"), stride=1),
        "basis": Denoiser("basis", stride=1),
        "photo": Denoiser("photo"),
    }
    run.compare_denoisers({"mixed (10, 0.005)": evaluation_set}, denoisers)
    noisy = evaluation_set.load_example(0).noisy
    figure, axes = plotting.create_figure(1, len(denoisers) + 1)
    images = {"noisy": noisy} | {name: denoise(noisy) for name, denoise in denoisers.items()}
    for panel, (name, image) in zip(axes, images.items(), strict=True):
        plotting.draw_image(panel, image[:96, :96], name)
    run.save_figure(figure)


def sweep_blend(run: ExperimentRun) -> None:
    """PD Figure 9: the blend k."""
    blends = (0, 0.3, 0.6, 1)
    denoisers = {f"k={k}": Denoiser("basis", stride=2, blend=k) for k in blends}
    means = run.compare_denoisers(
        run.open_real_sets(("cc15", "sidd80")), denoisers, ("psnr", "ssim")
    )
    lines = {title: [means[title][name]["psnr"] for name in denoisers] for title in means}
    figure, axes = plotting.create_figure(1, 1)
    plotting.draw_lines(axes[0], blends, lines, xlabel="blend k", ylabel="PSNR (dB)")
    run.save_figure(figure)
