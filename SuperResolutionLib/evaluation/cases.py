"""Fine volumes on disk, each with the files that belong to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import SuperResolutionError
from ..io.formats import suffix_of
from ..training.preparation import volumes_by_name


@dataclass(frozen=True)
class Case:
    name: str
    fine: Path
    coarse: Sequence[Path] = ()
    guides: Sequence[Path] = ()
    masks: Sequence[Path] = ()
    """One at most."""
    labels: Sequence[Path] = ()


def find_cases(
    fine: Sequence[Path], coarse: Sequence[Path], guides: Sequence[Path], masks: Sequence[Path], labels: Sequence[Path]
) -> list[Case]:
    found = [item for source in fine for item in volumes_by_name(source).items()]
    names = [name for name, _ in found]
    are_distinct = len(set(names)) == len(names)
    masks = [*masks] * len(found) if len(masks) == 1 and not _by_name(masks[0], names) else masks
    given = {"--coarse": coarse, "--guide": guides, "--mask": masks, "--labels": labels}
    partners = [_partners(option, paths, names) for option, paths in given.items()]
    if len(partners[2][0]) > 1:
        raise SuperResolutionError("give one --mask for each fine volume, or one for all")
    return [
        Case(name if are_distinct else str(path), path, *own)
        for (name, path), *own in zip(found, *partners, strict=True)
    ]


def _partners(option: str, paths: Sequence[Path], names: list[str]) -> list[list[Path]]:
    """For each name. Folders give one each, and files are handed out in order; a lone volume gets them all."""
    folders = [_by_name(path, names) for path in paths]
    if all(folders):
        # A partner that is missing keeps its would-be path, so that reading it names the file.
        return [[each.get(name, path / name) for path, each in zip(paths, folders, strict=True)] for name in names]
    if len(names) == 1:
        return [[each.get(names[0], path) for path, each in zip(paths, folders, strict=True)]]
    if len(paths) != len(names):
        raise SuperResolutionError(
            f"give {option} once for each of the {len(names)} fine volumes, or as a folder of files with their names"
        )
    return [[path] for path in paths]


def _by_name(folder: Path, names: list[str]) -> dict[str, Path]:
    """The volumes of a folder that have one of the names, in any format."""
    if not folder.is_dir():
        return {}
    held = {_stem(name): path for name, path in volumes_by_name(folder).items() if path != folder}
    return {name: held[_stem(name)] for name in names if _stem(name) in held}


def _stem(name: str) -> str:
    return name[: len(name) - len(suffix_of(Path(name)))].removesuffix(".seg")
