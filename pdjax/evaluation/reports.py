"""Scores as a text table, JSON and CSV. Each states its protocol."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from pdjax.evaluation.scoring import METRICS
from pdjax.utils.text import escape_control_characters, format_table

HEADINGS = dict(zip(METRICS, ("PSNR", "SSIM", "GD_err", "flat", "texture", "seconds"), strict=True))
_NUMBER_FORMATS = {"psnr": ".2f", "ssim": ".4f", "seconds": ".3f"}
_DATASET_KEYS = ("data", "images", "noise", "seed")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def format_score(scores: dict[str, Any], metric: str) -> str:
    """Formats `scores[metric]` with that metric's precision."""
    return format(scores[metric], _NUMBER_FORMATS.get(metric, ".2e"))


def _format_scores(scores: dict[str, Any]) -> list[str]:
    return [format_score(scores, metric) for metric in METRICS]


def format_protocols(protocols: Sequence[dict[str, Any]]) -> str:
    """Returns a line for each data set, and then the rules that all of them share."""
    lines = [
        ", ".join(f"{k}: {p[k]}" for k in _DATASET_KEYS if p[k] is not None) for p in protocols
    ]
    lines += [f"{key}: {value}" for key, value in protocols[0].items() if key not in _DATASET_KEYS]
    return "\n".join(map(escape_control_characters, lines))


def format_text(report: dict[str, Any], *, by_image: bool = False) -> str:
    """Returns the table of means, preceded by each image's scores if `by_image`."""
    results, parts, headings = report["results"], [], ("model", *HEADINGS.values())
    if by_image:
        rows = [[i["name"], r["model"], *_format_scores(i)] for r in results for i in r["images"]]
        parts.append(format_table(("image", *headings), sorted(rows, key=lambda row: row[0])))
    parts.append(
        format_table(headings, [[r["model"], *_format_scores(r["mean"])] for r in results])
    )
    return "\n\n".join([*parts, format_protocols([report["protocol"]])])


def encode_json(report: Any) -> bytes:
    """Serialises `report`."""
    return json.dumps(report, indent=2, allow_nan=False).encode()


def _escape_cell(value: Any) -> Any:
    """Prevents a spreadsheet from evaluating text as a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(_FORMULA_PREFIXES) + escape_control_characters(value)


def encode_csv(report: dict[str, Any]) -> bytes:
    """Returns a row for each image, and one without an image name for each mean."""
    protocol, text = report["protocol"], io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["model", "image", *METRICS, *(f"protocol_{key}" for key in protocol)])
    for result in report["results"]:
        for row in (*result["images"], {"name": "", **result["mean"]}):
            values = (
                result["model"],
                row["name"],
                *(row[key] for key in METRICS),
                *protocol.values(),
            )
            writer.writerow(map(_escape_cell, values))
    return text.getvalue().encode()
