"""Upgrades files to the current format. No other module knows an old name or default."""

from typing import Any

from flax import traverse_util

from pdjax.errors import InputError
from pdjax.serialization.config import UnsupportedConfigError

FORMAT_VERSION = 2

# By kind: each format 1 field and its new name, or None if it was removed.
_RENAMED_FIELDS: dict[str, dict[str, str | None]] = {
    "recipe": {
        "generated": "generated_probability",
        "log_floor": "log_loss_floor",
        "ema": "ema_decay",
    },
    "optimizer": {
        "decay": "decay_fraction",
        "final": "final_factor",
        "abrupt": "use_step_decay",
        "clip": "max_gradient_norm",
    },
    "augment": {
        "enlarged": "upscale_probability",
        "reduced": "downscale_probability",
        "defocused": "blur_probability",
        "darkened": "darkening_probability",
        "recolored": "color_jitter_probability",
        "subsampled": None,
    },
    "basis": {
        "gate": "gate_width",
        "revisions": "gate_refinements",
        "alternate": "alternate_blind",
        "estimator_weight": "estimator_loss_weight",
    },
    "texture": {"joint": "rgb_loss_weight", "one_gate": "shared_gate"},
    "awgn": {"gray": "gray_probability"},
    "mixed": {
        "awgn_only": "awgn_only_probability",
        "rvin_only": "rvin_only_probability",
        "skew": "level_exponent",
        "equal": "shared_level_probability",
        "correlated": "channel_correlation_probability",
        "sparse": "sparse_probability",
        "gray": "gray_probability",
    },
    "camera": {
        "softened": "lens_blur_probability",
        "awgn": "awgn_probability",
        "noiseless": "noiseless_probability",
        "defects": "defect_probability",
        "gray": "gray_probability",
        "zoomed": "output_zoom_probability",
        "enlarged": "scene_zoom_probability",
        "darkened": "darkening_probability",
        "finished": "noise_reduction_probability",
    },
}
# The values of the fields that some format 1 files omit, or that format 2 added.
_IMPLICIT_FIELDS: dict[str, dict[str, Any]] = {
    "basis": {"revisions": 0, "proportional": False, "overstated_probability": 0},
    "texture": {"profiled": False, "patterns": 0, "one_gate": False, "calibration": ()},
    "unet": {"widths": (32, 64, 96), "blocks": (1, 1, 2)},
    "camera": {
        **{"zoomed": 0, "enlarged": 0, "darkened": 0, "finished": 0.5},
        **dict.fromkeys(("film_grain_probability", "editing_probability"), 0),
        **dict.fromkeys(("local_gain_probability", "toning_probability"), 0),
    },
}
_CALIBRATION = {"luma_offset": 0.25, "chroma_offset": 0.25, "texture_bias": 0, "weak_noise_bias": 0}


def _read_version(header: Any) -> int:
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise InputError("it has no pdjax format version")
    if version > FORMAT_VERSION:
        raise UnsupportedConfigError(
            f"its format version, {version}, is newer than {FORMAT_VERSION}; upgrade pdjax"
        )
    return version


def _compute_unet_halo(blocks: list[int]) -> int:
    layer_counts = [4 * count for count in blocks[:-1]] + [2 * blocks[-1]]
    radius = (
        sum(count * 2 ** (i + 1) for i, count in enumerate(layer_counts)) + 6 + 2 ** len(blocks)
    )
    return max(radius // 2 - 14, min(radius, 21))


def _migrate_config(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    kind = config.get("kind", "")
    names = _RENAMED_FIELDS.get(kind, {})
    fields = _IMPLICIT_FIELDS.get(kind, {}) | config
    result = {names.get(name, name): _migrate_config(value) for name, value in fields.items()}
    result.pop(None, None)
    if kind == "unet" and result["blocks"]:
        result["effective_halo"] = _compute_unet_halo(result["blocks"])
    if kind == "texture":
        values = dict(zip(_CALIBRATION, result.pop("calibration"), strict=False))
        estimator = {
            "kind": "voting",
            "pattern_width": result.pop("patterns"),
            "calibration": {"kind": "calibration", **_CALIBRATION, **values},
        }
        result["estimator"] = estimator if result.pop("profiled") else None
    return result


def _migrate_path(path: str) -> str:
    return path.replace("rater/head/", "estimator/head/").replace("rater/", "estimator/encoder/")


def _name_optimizer_leaves(params: dict[str, Any], algorithm: str) -> list[str]:
    """Returns the format 2 path of each numbered leaf of a format 1 optimizer state."""
    arrays = {"/".join(path): x for path, x in sorted(traverse_util.flatten_dict(params).items())}

    def name_adam_leaves(prefix: str, paths: list[str]) -> list[str]:
        return [f"{prefix}count", *(f"{prefix}{m}/{path}" for m in ("mu", "nu") for path in paths)]

    if algorithm == "adam":
        return name_adam_leaves("", [*arrays])
    matrices = [path for path, x in arrays.items() if x.ndim > 1 and "head" not in path]
    return [
        *name_adam_leaves("adam/", [path for path in arrays if path not in matrices]),
        *("muon/count", *(f"muon/mu/{path}" for path in matrices), "muon/ns_coeffs"),
    ]


def _migrate_arrays(tree: dict[str, Any]) -> dict[str, Any]:
    arrays = traverse_util.flatten_dict(tree, sep="/")
    return traverse_util.unflatten_dict({_migrate_path(k): x for k, x in arrays.items()}, sep="/")


def migrate_model(header: Any, variables: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns the network's config and variables of a model file, in the current format."""
    if _read_version(header) == 1:
        return _migrate_config(header.get("net")), _migrate_arrays(variables)
    return header.get("net"), variables


def migrate_checkpoint(header: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns a checkpoint's header and state in the current format."""
    if _read_version(header) == 1:
        algorithm = header["recipe"]["optimizer"]["algorithm"]
        paths = _name_optimizer_leaves(state["variables"]["params"], algorithm)
        optimizer = {path: state["optimizer"][str(i)] for i, path in enumerate(paths)}
        recipe = _migrate_config(header["recipe"]) | {"label": None}
        header = header | {"recipe": recipe, "init": None}
        state = _migrate_arrays(state | {"optimizer": optimizer})
    return header, state
