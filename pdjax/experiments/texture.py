"""The table and figures of Woo, Lee and Kim."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from pdjax.evaluation.datasets import EvaluationSet
from pdjax.evaluation.scoring import DenoiseFunction
from pdjax.experiments.runs import ExperimentRun, MeanScores
from pdjax.inference.denoiser import Denoiser
from pdjax.ops.metrics import (
    GRADIENT_BIN_COUNT,
    MAX_GRADIENT,
    compute_gradient_histogram,
    difference_map,
)
from pdjax.ops.texture_maps import weak_texture_map
from pdjax.tiling.arrays import to_float
from pdjax.training.recipes import RECIPES, build_siamese_net
from pdjax.utils import plotting

_TEXTURE_VALUES = (0, 0.25, 0.5, 0.75, 1)
_SIGMAS = (10, 25)


def _open_awgn_sets(run: ExperimentRun) -> dict[str, EvaluationSet]:
    return {
        f"sigma {sigma}": run.open_synthetic_set("cbsd68", f"awgn:{sigma}") for sigma in _SIGMAS
    }


def _build_sweep(model: str) -> dict[str, Denoiser]:
    return {f"c={c}": Denoiser(model, texture=c) for c in _TEXTURE_VALUES}


def _plot_sweep(run: ExperimentRun, means: MeanScores) -> None:
    figure, axes = plotting.create_figure(1, 2)
    for panel, metric, label in zip(axes, ("psnr", "gd_err"), ("PSNR (dB)", "GD_err"), strict=True):
        lines = {
            title: [means[title][f"c={c}"][metric] for c in _TEXTURE_VALUES] for title in means
        }
        plotting.draw_lines(panel, _TEXTURE_VALUES, lines, xlabel="texture c", ylabel=label)
    axes[1].set_yscale("log")
    run.save_figure(figure)


def sweep_texture(run: ExperimentRun) -> None:
    """Texture Figure 6: c at run time, for `texture` beside its control."""
    denoisers = {"control": Denoiser("texture-control"), **_build_sweep("texture")}
    _plot_sweep(run, run.compare_denoisers(_open_awgn_sets(run), denoisers, ("psnr", "gd_err")))


def sweep_texture_on_real_pairs(run: ExperimentRun) -> None:
    """The same sweep for `photo`, on the real pairs."""
    _plot_sweep(
        run,
        run.compare_denoisers(run.open_real_sets(), _build_sweep("photo"), ("psnr", "gd_err")),
    )


def compare_trained_and_runtime_texture(run: ExperimentRun) -> None:
    """c = 0.5 at run time, against a model that was trained at it, as the paper does."""
    recipe = RECIPES["paper-siamese-10"]
    at_half = recipe.apply_overrides(["objective.texture=0.5"])
    denoisers = {
        "c=0.5 at run time": Denoiser(run.train_model("siamese 6 sigma 10", recipe), texture=0.5),
        "trained at c=0.5": Denoiser(run.train_model("siamese 6 sigma 10 c 0.5", at_half)),
    }
    run.compare_denoisers(
        {"sigma 10": run.open_synthetic_set("cbsd68", "awgn:10")}, denoisers, ("psnr", "gd_err")
    )


def sweep_depth(run: ExperimentRun) -> None:
    """Texture Table 1: the Siamese net's depth against GD_err."""
    depths, textures = (4, 6, 10), (1, 0.5)

    def build_denoisers(title: str) -> Mapping[str, DenoiseFunction]:
        recipe = RECIPES[f"paper-siamese-{title.split()[-1]}"]
        denoisers: dict[str, DenoiseFunction] = {}
        for layers in depths:
            deeper = dataclasses.replace(recipe, net=build_siamese_net(layers))
            model = run.train_model(f"siamese {layers} {title}", deeper)
            denoisers |= {f"L={layers}, c={c}": Denoiser(model, texture=c) for c in textures}
        return denoisers

    metrics = "psnr", "gd_err", "gd_err_flat", "gd_err_texture"
    means = run.compare_denoisers(_open_awgn_sets(run), build_denoisers, metrics)
    lines = {
        f"{title}, c={c}": [means[title][f"L={layers}, c={c}"]["gd_err"] for layers in depths]
        for title, c in itertools.product(means, textures)
    }
    figure, axes = plotting.create_figure(1, 1)
    plotting.draw_lines(axes[0], depths, lines, xlabel="layers L", ylabel="GD_err", yscale="log")
    run.save_figure(figure)


def plot_difference_maps(run: ExperimentRun) -> None:
    """Texture Figure 5: I_d, and how much more c changes textured pixels than flat ones."""
    evaluation_set = run.open_synthetic_set("cbsd68", "awgn:10")
    full, preserving = Denoiser("texture"), Denoiser("texture", texture=0)
    ratios, displayed_count = {}, 3
    figure, axes = plotting.create_figure(displayed_count, 3)
    for index, example in enumerate(evaluation_set):
        results = full(example.noisy), preserving(example.noisy)
        flatness = np.asarray(weak_texture_map(to_float(example.clean)))
        change = np.square(results[0] - results[1]).mean(-1, keepdims=True)
        if (flatness < 0.2).any() and (flatness > 0.8).any():
            ratios[example.name] = float(
                change[flatness < 0.2].mean() / change[flatness > 0.8].mean()
            )
        if index < displayed_count:
            plotting.draw_image(axes[3 * index], results[1], "c=0")
            plotting.draw_image(axes[3 * index + 1], 1 - flatness, "texture, 1 - T", 1)
            plotting.draw_image(
                axes[3 * index + 2], np.asarray(difference_map(*results)), "I_d", 1e-3
            )
    run.record_values(evaluation_set, {"textured_over_flat": ratios})
    median = np.median([*ratios.values()])
    run.paragraphs.append(
        f"From c = 1 to c = 0, textured pixels (T < 0.2) change {median:.1f} times as much in mean "
        f"square as flat ones (T > 0.8), in the median of the {len(ratios)} images that have both."
    )
    run.save_figure(figure)


def plot_gradient_distributions(run: ExperimentRun) -> None:
    """Texture Figure 9: the distributions of the gradient, on a log scale."""
    denoisers = {"control": Denoiser("texture-control"), "c=0.5": Denoiser("texture", texture=0.5)}
    centers = ((np.arange(GRADIENT_BIN_COUNT) + 0.5) * MAX_GRADIENT / GRADIENT_BIN_COUNT).tolist()
    figure, axes = plotting.create_figure(1, len(_SIGMAS))
    for panel, (title, evaluation_set) in zip(axes, _open_awgn_sets(run).items(), strict=True):
        totals = {name: np.zeros(GRADIENT_BIN_COUNT) for name in ("clean", "noisy", *denoisers)}
        for example in evaluation_set:
            images = (
                to_float(example.clean),
                example.noisy,
                *(f(example.noisy) for f in denoisers.values()),
            )
            for total, image in zip(totals.values(), images, strict=True):
                total += np.asarray(compute_gradient_histogram(image)) / evaluation_set.count
        run.record_values(evaluation_set, {name: total.tolist() for name, total in totals.items()})
        tails = (
            f"{name} {total[GRADIENT_BIN_COUNT // 10 :].sum():.1%}"
            for name, total in totals.items()
        )
        run.paragraphs.append(f"{title}, pixels over {MAX_GRADIENT / 10:g}: {', '.join(tails)}")
        labels = {"title": title, "xlabel": "Sobel magnitude", "ylabel": "fraction of pixels"}
        plotting.draw_lines(panel, centers, totals, yscale="log", **labels)
    run.save_figure(figure)
