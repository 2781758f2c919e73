"""Quality against time on real pairs: pdjax, the PD authors' model, CBM3D and non-local means."""

import functools
from pathlib import Path
from typing import Annotated

import bm3d
import cv2
import numpy as np
import typer

from pdjax.evaluation import reports, scoring
from pdjax.evaluation.api import open_evaluation_set
from pdjax.inference.denoiser import Denoiser
from pdjax.serialization.pytorch_import import import_pytorch_model
from pdjax.utils import plotting


def denoise_non_local_means(noisy: np.ndarray, h: float) -> np.ndarray:
    bgr = np.rint(noisy[..., ::-1] * 255).astype(np.uint8)
    return cv2.fastNlMeansDenoisingColored(bgr, None, h, h)[..., ::-1] / 255


def main(
    data: Annotated[Path, typer.Argument(help="A directory of noisy/clean pairs.")],
    authors: Annotated[Path, typer.Argument(help="The PD authors' colour checkpoints.")],
    plot: Annotated[Path, typer.Option(help="The figure to write.")] = Path("results/quality.png"),
    sigma: Annotated[float, typer.Option(help="CBM3D's, in 8-bit levels.")] = 20,
    h: Annotated[float, typer.Option(help="The strength of non-local means.")] = 5,
) -> None:
    """Scores all in one run. The baselines are not blind: try other values of sigma and h."""
    denoisers: dict[str, scoring.DenoiseFunction] = {
        "photo": Denoiser("photo"),
        "photo, ensemble": Denoiser("photo", ensemble=True),
        "basis": Denoiser("basis"),
        "PD, in pdjax": Denoiser(import_pytorch_model(authors), stride=2),
        f"CBM3D, sigma {sigma:g}": functools.partial(bm3d.bm3d_rgb, sigma_psd=sigma / 255),
        f"non-local means, h {h:g}": functools.partial(denoise_non_local_means, h=h),
    }
    scores = scoring.score_denoisers(open_evaluation_set(data), denoisers)
    print(reports.format_text(scores))
    figure, (axes,) = plotting.create_figure(1, 1)
    figure.set_size_inches(7, 4)
    for result in scores["results"][1:]:
        point = result["mean"]["seconds"], result["mean"]["psnr"]
        axes.plot(*point, "o")
        axes.annotate(result["model"], point, (0, 6), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="seconds for one image", ylabel=f"PSNR on {data.name} (dB)")
    axes.margins(0.2, 0.12)
    axes.grid(alpha=0.3)
    plotting.save_figure(figure, plot)


if __name__ == "__main__":
    typer.run(main)
