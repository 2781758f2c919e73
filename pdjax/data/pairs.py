"""Recognition of noisy/clean pairs by their file names."""

import collections
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdjax.errors import InputError
from pdjax.image_io.formats import find_images
from pdjax.image_io.reading import read_colors

_ROLES = dict.fromkeys(("noisy", "real", "input", "raw", "lq"), "noisy") | dict.fromkeys(
    ("clean", "mean", "gt", "groundtruth", "target", "reference", "hq"), "clean"
)
# A word is delimited by non-letters, or starts with a capital after a lowercase letter.
_WORD = re.compile(r"((?i:ground[-_ ]?truth)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+)")
_MAX_ROLE_WORDS = 6
_RENOIR_NAME = re.compile(r".*\d(reference|noisy|full)", re.IGNORECASE)
_NIND_NAME = re.compile(r"(NIND_.+)_ISO(H?)(\d+).*", re.IGNORECASE)
_UNAMBIGUOUSLY_NOISY = re.compile(r"(?<![a-z])noisy(?![a-z])|[-_]real$", re.IGNORECASE)


class Pair(NamedTuple):
    name: str
    noisy: Path
    clean: Path

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the noisy and the clean pixels, upright."""
        noisy, clean = read_colors(self.noisy), read_colors(self.clean)
        self.check_shapes(noisy.shape, clean.shape)
        return noisy, clean

    def check_shapes(self, noisy: tuple[int, ...], clean: tuple[int, ...]) -> None:
        """Raises InputError unless the two shapes are equal."""
        if noisy != clean:
            raise InputError(f"{self.noisy} has shape {noisy}, but {self.clean} has shape {clean}")


def _list_candidate_keys(stem: str) -> Iterator[tuple[str, str]]:
    """Yields each role of `stem`, with `stem` after masking some of that role's words."""
    parts = _WORD.split(stem)
    roles = [_ROLES.get(re.sub("[-_ ]", "", part).lower()) for part in parts]
    for role in ("noisy", "clean"):
        indices = [i for i, other in enumerate(roles) if other == role][-_MAX_ROLE_WORDS:]
        for count in range(1, len(indices) + 1):
            for masked in itertools.combinations(indices, count):
                yield role, "".join("\0" if i in masked else part for i, part in enumerate(parts))


def _match_by_role_words(stems: dict[Path, str]) -> Iterator[Pair]:
    groups: dict[str, dict[str, list[Path]]] = collections.defaultdict(dict)
    for path, stem in stems.items():
        for role, key in _list_candidate_keys(stem):
            groups[key].setdefault(role, []).append(path)
    for key, group in groups.items():
        if len(group) < 2:
            continue
        name = re.sub(r"\0/|[-_ ./]?\0", "", key).strip("-_ ") or "image"
        for role, paths in group.items():
            if len(paths) > 1:
                raise InputError(f"{paths[0]} and {paths[1]} are both the {role} image of {name}")
        yield Pair(name, group["noisy"][0], group["clean"][0])


def _match_series(stems: dict[Path, str]) -> Iterator[tuple[list[Pair], list[Path]]]:
    """Yields the pairs and all files of each scene that RENOIR's or NIND's naming identifies."""
    scenes: dict[Path, list[tuple[int, Path]]] = collections.defaultdict(list)
    for path in stems:
        # Rank 0 or the lowest ISO is the reference. RENOIR's second clean frame is not used.
        if match := _NIND_NAME.fullmatch(path.stem):
            scenes[path.with_name(match[1])].append((int(match[3]) + 10**7 * bool(match[2]), path))
        elif match := _RENOIR_NAME.fullmatch(path.stem):
            scenes[path.parent].append(
                (("reference", "noisy", "full").index(match[1].lower()), path)
            )
    for directory, members in scenes.items():
        (lowest_rank, reference), *others = sorted(members)
        if _NIND_NAME.fullmatch(reference.stem):
            noisy = [path for rank, path in others if rank > lowest_rank]
        elif [rank for rank, _ in members].count(0) == 1:
            noisy = [path for rank, path in others if rank == 1]
        else:
            continue
        if noisy:
            masks = [p for p in stems if p.parent == directory and "mask" in p.stem.lower()]
            pairs = [Pair(stems[path], path, reference) for path in noisy]
            yield pairs, [path for _, path in members] + masks


def find_pairs(directory: Path) -> list[Pair]:
    """Matches the images under `directory` into pairs.

    Two files are a pair if their paths differ only in role words, in any component and letter
    case: noisy, real, input, raw or lq against clean, mean, gt, groundtruth, target, reference
    or hq. The scenes of RENOIR and NIND are recognised too.

    Returns:
        The pairs, sorted by name; none if `directory` contains clean images.

    Raises:
        InputError: if only some files are paired, or if unpaired files are named as noisy.
    """
    stems = {p: p.relative_to(directory).with_suffix("").as_posix() for p in find_images(directory)}
    pairs, unmatched = [], dict(stems)
    for scene_pairs, paths in _match_series(stems):
        pairs += scene_pairs
        for path in paths:
            unmatched.pop(path, None)
    for pair in list(_match_by_role_words(unmatched)):
        pairs.append(pair)
        for path in pair[1:]:
            unmatched.pop(path, None)  # type: ignore[arg-type]
    roles = {path: {role for role, _ in _list_candidate_keys(s)} for path, s in unmatched.items()}
    named_noisy = [path for path, stem in unmatched.items() if _UNAMBIGUOUSLY_NOISY.search(stem)]
    has_both_roles = all(roles.values()) and all(
        2 * sum(found == {role} for found in roles.values()) >= len(roles) > 2
        for role in ("noisy", "clean")
    )
    if unmatched and (pairs or has_both_roles or 3 * len(named_noisy) >= len(stems)):
        path = next(iter(named_noisy or unmatched))
        if not roles[path]:
            raise InputError(
                f"{path} is not part of a pair, although other files in {directory} are"
            )
        raise InputError(
            f"{path} has no {'clean' if 'noisy' in roles[path] else 'noisy'} counterpart"
        )
    return sorted(pairs)
