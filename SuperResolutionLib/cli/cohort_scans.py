"""The scans of a cohort, and the names of their outputs."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ..errors import SuperResolutionError
from ..io import find_volumes
from ..io.formats import format_of, is_zarr, suffix_of

if TYPE_CHECKING:
    from ..io.dicom.export import Series


@dataclass(frozen=True, eq=False)
class CohortScan:
    path: Path
    """The file, or the folder or archive that holds it."""
    names: tuple[Path, ...]
    """Its output's, without the extension; then those it would have had before other series joined its folder."""
    number: int
    """The place of its path among the cohort's, from 1."""
    series: Series | None = None
    is_all_of_path: bool = True

    def __str__(self) -> str:
        return str(self.path if self.is_all_of_path else self.path / self.names[0].name)

    def matches(self, patterns: Sequence[str]) -> bool:
        """A series' description matches in any case, since each scanner has its own habit."""
        name, description = self.names[0], self.series.description.casefold() if self.series else ""
        texts = [self.path.name, name.name, name.as_posix()]
        texts += [name.with_name(self.path.name or name.name).as_posix()] * self.is_all_of_path
        return not patterns or any(
            any(fnmatchcase(text, pattern) for text in texts)
            or (description and fnmatchcase(description, pattern.casefold()))
            for pattern in (pattern.replace(os.sep, "/") for pattern in patterns)
        )


def scans_in(paths: Mapping[Path, Path], *, by_series: bool) -> Iterator[CohortScan]:
    """`by_series` makes a scan of each DICOM series. The headers of only one folder are held at a time."""
    planes: dict[tuple[Path, Path], list[Series]] = {}
    together, done = _spread_folders(paths) if by_series else {}, set[frozenset[Path]]()
    for number, (path, name) in enumerate(paths.items(), 1):
        if (group := together.get(path)) in done:
            continue
        found = _series_at(*sorted(group or [path])) if by_series else []
        if group and found:
            done.add(group)
            above = Path(os.path.commonpath([os.path.abspath(one) for one in group]))  # noqa: PTH100
            name = Path(os.path.commonpath([paths[one] for one in group]))
            yield from (CohortScan(above, tuple(name / n for n in one.names), number, one, False) for one in found)
            continue
        if found and all(one.is_one_plane for one in found):  # the other slices of its cine may follow in other folders
            planes.setdefault((path.parent, name.parent), []).extend(found)
            continue
        volumes = [one for one in found if one.is_volume]
        is_single = len(volumes) == 1 or len(found) == 1
        for one in found:
            is_all = is_single and one is (volumes or found)[0]
            names = (name,) if is_all else tuple(name / each for each in one.names)
            yield CohortScan(path, names, number, one, is_all)
        if not found:
            yield CohortScan(path, (name,), number)
    for (path, name), pieces in planes.items():
        from ..io.dicom.export import joined_series

        for one in joined_series(pieces):
            yield CohortScan(path, tuple(name / each for each in one.names), len(paths), one, is_all_of_path=False)


def _spread_folders(paths: Iterable[Path]) -> dict[Path, frozenset[Path]]:
    if len(folders := [path for path in paths if path.is_dir() and not is_zarr(path)]) < 2:
        return {}
    from ..io.dicom.spread import folders_to_read_together

    return folders_to_read_together(folders)


def _series_at(path: Path, *more: Path) -> list[Series]:
    """Nothing if it is no DICOM, or is damaged: opening it as a whole then says what is wrong."""
    if format_of(path) not in (None, "DICOM") or is_zarr(path):
        return []
    from ..io.dicom.export import series_at

    try:
        return series_at(path, *more)
    except (SuperResolutionError, OSError):
        return []


def named_paths(inputs: list[Path], folder: Path, within: Sequence[str] = ()) -> dict[Path, Path]:
    """Each volume or DICOM folder, with its output's name: its path below the common folder, less the extension.

    `within` names the only folders of an input that are searched.
    """
    results = folder.resolve()
    scans = []
    for path in inputs:
        if path.resolve() == results:
            raise SuperResolutionError(
                f"the output folder {folder} is an input; choose another, which may lie inside it"
            )
        places = [path / name for name in within] or [path]
        found = [one for place in places for one in find_volumes(place, with_reports=True)] if path.is_dir() else [path]
        inside = path.resolve() in results.parents
        scans += [scan for scan in found if not (inside and scan.resolve().is_relative_to(results))]
    if not scans:
        raise SuperResolutionError(f"no scans were found in {', '.join(map(str, inputs))}")

    def absolute(path: Path) -> Path:
        return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their own names)

    scans = list({absolute(scan): scan for scan in scans}.values())
    # From what was named and not from what was found, so that names stay the same when scans are added.
    folders = [absolute(path).parent if path in scans else absolute(path) for path in inputs]
    full = {scan: Path(below_common_folder(absolute(scan), folders)) for scan in scans}
    short = {scan: name.with_name(name.name[: len(name.name) - len(suffix_of(name))]) for scan, name in full.items()}
    uses = Counter(str(name).casefold() for name in short.values())
    return {scan: short[scan] if uses[str(short[scan]).casefold()] == 1 else full[scan] for scan in scans}


def below_common_folder(path: PurePath, folders: Sequence[PurePath]) -> PurePath:
    """On Windows, folders on several drives have none in common; then the drive's name comes first."""
    for root in (folders[0], *folders[0].parents):
        if all(folder.is_relative_to(root) for folder in folders):
            return path.relative_to(root)
    return type(path)(*re.findall(r"[^\\/:?]+", path.drive), *path.parts[1:])
