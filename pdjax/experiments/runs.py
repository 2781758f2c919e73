"""The data sets, trained models and results of one experiment."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pdjax.evaluation import reports, scoring
from pdjax.evaluation.api import open_evaluation_set
from pdjax.evaluation.datasets import EvaluationSet
from pdjax.evaluation.scoring import DenoiseFunction
from pdjax.models.base import Model
from pdjax.training.loop import train
from pdjax.training.recipe import Recipe
from pdjax.utils import plotting
from pdjax.utils.text import format_table

REAL_SET_NAMES = ("cc15", "polyu", "sidd80")
Denoisers = Mapping[str, DenoiseFunction]
MeanScores = dict[str, dict[str, dict[str, float]]]
"""By data set, denoiser and metric."""


@dataclasses.dataclass
class ExperimentRun:
    """`data_directory` contains train, clean/NAME and pairs/NAME."""

    data_directory: Path
    output_directory: Path
    steps: int
    paragraphs: list[str] = dataclasses.field(default_factory=list)
    records: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def open_synthetic_set(self, name: str, noise: str) -> EvaluationSet:
        """Opens clean/`name` with `noise` added."""
        return open_evaluation_set(self.data_directory / "clean" / name, noise)

    def open_real_sets(self, names: Sequence[str] = REAL_SET_NAMES) -> dict[str, EvaluationSet]:
        """Opens pairs/NAME for each of `names`."""
        return {name: open_evaluation_set(self.data_directory / "pairs" / name) for name in names}

    def train_model(self, name: str, recipe: Recipe) -> Model:
        """Trains for the step count that all models share, unless that is already done."""
        recipe = dataclasses.replace(recipe, steps=self.steps)
        self.paragraphs.append(
            f"{name}: trained here, for {recipe.steps} steps of {recipe.batch} patches of "
            f"{recipe.patch} x {recipe.patch}."
        )
        directory = self.output_directory.parent / "runs" / f"{name.replace(' ', '-')}-{self.steps}"
        data = self.data_directory / "train"
        return train(recipe, directory, data=data, keep=1)

    def compare_denoisers(
        self,
        sets: Mapping[str, EvaluationSet],
        denoisers: Denoisers | Callable[[str], Denoisers],
        metrics: Sequence[str] = ("psnr",),
    ) -> MeanScores:
        """Adds a table of mean scores. `denoisers` may be a function of the data set's title."""
        means: MeanScores = {}
        for title, evaluation_set in sets.items():
            functions = denoisers(title) if callable(denoisers) else denoisers
            self.records.append(report := scoring.score_denoisers(evaluation_set, functions))
            means[title] = {result["model"]: result["mean"] for result in report["results"]}
        columns = [(title, metric) for title in sets for metric in metrics]
        headings = ["", *(f"{title} {reports.HEADINGS[metric]}" for title, metric in columns)]
        rows = [
            [name, *(reports.format_score(means[title][name], metric) for title, metric in columns)]
            for name in next(iter(means.values()))
        ]
        self.paragraphs.append(format_table(headings, rows))
        return means

    def record_values(self, evaluation_set: EvaluationSet, values: Mapping[str, Any]) -> None:
        """Records results other than scores."""
        protocol = scoring.describe_protocol(evaluation_set)
        self.records.append({"protocol": protocol, "values": values})

    def save_figure(self, figure: Figure) -> None:
        """Writes the experiment's figure."""
        plotting.save_figure(figure, self.output_directory / f"{self.output_directory.name}.png")
