"""Upgrades files to the current format. No other module knows an old name or default."""

import copy
from typing import Any

from flax import traverse_util

from pdjax.errors import InputError
from pdjax.serialization.config import UnsupportedConfigError

FORMAT_VERSION = 3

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

# By method: the fields of a format 2 network that format 3 has in the objective.
_OBJECTIVE_FIELDS = {
    "residual": ("texture",),
    "texture": ("texture", "rgb_loss_weight"),
    "basis": (
        *("alternate_blind", "estimator_loss_weight"),
        *("relative_estimator_loss", "overstated_probability"),
    ),
}
# The constants that format 2 had in the source code.
_TEXTURE_CONSTANTS = {
    "probability_ramp": (0.25, 0.75),
    "margin_start_level": 4.5,
    "margin_slope": 10,
    "max_margin": 8,
    "rounding_ramp": (0.6, 0.6),
    "local_gain_precision": 50,
    "clipping_by_expert": (),
    "max_8_bit_count": 0,
}
_OUTLIER_RULE = {"kind": "outlier-rule", "offset": 0.05, "sigma_count": 5, "impulse_map": 0.05}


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


def _extract_backbone_calibration(net: dict[str, Any]) -> dict[str, Any]:
    """Removes the inference settings from the format 2 U-Nets in `net`, and returns them."""
    unets = {name: x for name, x in net.items() if isinstance(x, dict) and x.get("kind") == "unet"}
    halos = {name: unet.pop("effective_halo", None) for name, unet in unets.items()}
    winograd = [unet.pop("winograd", True) for unet in unets.values()]
    main_halos: list[Any] = [halos.get(name) for name in ("backbone", "siamese") if net.get(name)]
    return {
        "halo": None if None in main_halos else max(main_halos, default=None),
        "winograd": all(winograd),
        "rescales_overshoot": False,
    } | ({"coarse_halo": halos["coarse_backbone"]} if "coarse_backbone" in halos else {})


def _split_network(old_net: Any) -> dict[str, Any]:
    """Splits a format 2 network into the three configs of format 3."""
    if not isinstance(old_net, dict) or old_net.get("kind") not in _OBJECTIVE_FIELDS:
        return {"net": old_net}
    net, kind = copy.deepcopy(old_net), old_net["kind"]
    objective = {name: net.pop(name) for name in _OBJECTIVE_FIELDS[kind] if name in net}
    calibration = {"kind": "calibration", **_extract_backbone_calibration(net)}
    if kind == "texture":
        calibration |= {"kind": "texture-calibration", **_TEXTURE_CONSTANTS}
        if voting := (net.get("estimator") or {}).pop("calibration", None):
            calibration["voting"] = voting | {"kind": "voting-calibration"}
    if kind == "basis":
        marks_outliers = net.get("gate_width") and objective.get("relative_estimator_loss")
        objective["outlier_rule"] = _OUTLIER_RULE if marks_outliers else None
        calibration |= {
            "kind": "basis-calibration",
            "histogram_kernel_sigma": 0.7 if net.pop("smooth_histogram", False) else None,
            "flat_sigma_gain": net.pop("flat_sigma_gain", 1),
            "stride_thresholds": (1.4, net.pop("stride_2_threshold", 1.2), 2.5),
            "outlier_rule": objective["outlier_rule"],
        }
    objective["kind"] = f"{kind}-loss"
    return {"net": net, "objective": objective, "calibration": calibration}


def _split_recipe(old_recipe: dict[str, Any]) -> dict[str, Any]:
    recipe = old_recipe | _split_network(old_recipe["net"])
    if recipe.pop("trainable", "all") == "classifier":
        recipe["objective"] = {"kind": "classifier-loss"}
    recipe["objective"]["log_loss_floor"] = recipe.pop("log_loss_floor", None)
    return recipe


def migrate_model(header: Any, variables: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns the configs and the variables of a model file, in the current format."""
    version = _read_version(header)
    if version == 1:
        header, variables = {"net": _migrate_config(header.get("net"))}, _migrate_arrays(variables)
    return (_split_network(header.get("net")) if version <= 2 else header), variables


def migrate_checkpoint(header: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns a checkpoint's header and state in the current format."""
    version = _read_version(header)
    if version == 1:
        algorithm = header["recipe"]["optimizer"]["algorithm"]
        paths = _name_optimizer_leaves(state["variables"]["params"], algorithm)
        optimizer = {path: state["optimizer"][str(i)] for i, path in enumerate(paths)}
        recipe = _migrate_config(header["recipe"]) | {"label": None}
        header = header | {"recipe": recipe, "init": None}
        state = _migrate_arrays(state | {"optimizer": optimizer})
    if version <= 2:
        header = header | {"recipe": _split_recipe(header["recipe"])}
    return header, state
