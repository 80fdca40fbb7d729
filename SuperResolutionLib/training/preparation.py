"""From a folder of scans to a cache, one volume in memory at a time."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import SuperResolutionError, TooLargeError
from ..runtime.memory import available_bytes
from ..runtime.progress import Progress, silent
from ..volume.grid import Box, whole_box
from ..volume.intensity import IntensityScale
from ..volume.volume import Volume
from .cache import BYTES_PER_VOXEL, INDEX, Entry, is_cache, open_cache, open_entry
from .cache_index import updating
from .foreground import densest_box, foreground_points
from .pairing import matched_pair
from .run_folder import RECORD

MIN_EDGE = 16
_ENTRY_OVERHEAD = 16_000  # bytes: the foreground points, the files' headers and the record
_WORKING_BYTES_PER_VOXEL = 12
_OUTLIER = 16.0
"""Normalised values are clamped to this, so that one hot voxel cannot use up the 16 bits."""


@dataclass(frozen=True)
class Sources:
    """Where the training data is."""

    data: Path
    """A folder of fine volumes, one such volume, or a cache."""
    coarse: Path | None = None
    """A folder of real coarse scans, each with the relative path and name of its fine one."""
    max_bytes: int | None = None
    """The most that the cache may hold."""
    input_spacing: tuple[float, ...] | None = None
    """(i, j, k) in mm, for files that state none."""


def prepare_cache(
    sources: Sources,
    folder: Path,
    scale: float | None = None,
    progress: Progress = silent,
    check: Callable[[list[Entry]], None] = lambda entries: None,
) -> list[Entry]:
    """Bring the cache in `folder` up to date. `scale` matters to pairs only, whose fine grid it sets.

    `check` may refuse the entries. The cache then stays as it was.
    """
    if is_cache(sources.data):
        if sources.coarse or sources.max_bytes:
            raise SuperResolutionError(f"{sources.data} is a finished cache; pairs and size are set when preparing one")
        check(entries := open_cache(sources.data))
        return entries
    files = _find_files(sources)
    budget = sources.max_bytes and (sources.max_bytes // len(files) - _ENTRY_OVERHEAD) // BYTES_PER_VOXEL
    if budget is not None and budget < 2 * MIN_EDGE**3:
        raise SuperResolutionError(f"the cache's size limit leaves no room for {len(files)} volumes; raise it")

    origin = _hashed([path and str(path.resolve()) for path in (sources.data, sources.coarse)])
    settings = [budget, sources.input_spacing, scale if sources.coarse else None]
    with updating(folder) as index:
        records, failures = [], []
        for done, (name, paths) in enumerate(files.items()):
            progress(done / len(files), f"Preparing {name}")
            try:
                key = _fingerprint(name, paths, settings)
                entry = None if index.holds(key) else _make_entry(name, paths, sources, scale, budget)
            except (SuperResolutionError, FileNotFoundError, PermissionError) as error:
                failures.append((name, error))
            else:
                records.append(index.take(key, origin, entry))
        if failures:
            reasons = "; ".join(f"{name} ({error})" for name, error in failures)
            is_memory = all(isinstance(error, TooLargeError) for _, error in failures)
            raise SuperResolutionError(
                f"cannot train on {reasons}" + "; repair or remove these files" * (not is_memory)
            )
        check(entries := [open_entry(folder, record) for record in records])
        index.finish(records, origin)
    progress(1.0, "Prepared")
    return entries


def split_by_subject(entries: list[Entry], held_out: float, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Training and validation entries. With none held out, or one subject only, there are no validation entries."""
    subjects = sorted({entry.subject for entry in entries})
    count = min(max(round(held_out * len(subjects)), int(held_out > 0)), len(subjects) - 1)
    chosen = {subjects[index] for index in np.random.default_rng(seed).permutation(len(subjects))[:count]}
    return [e for e in entries if e.subject not in chosen], [e for e in entries if e.subject in chosen]


def _find_files(sources: Sources) -> dict[str, list[Path]]:
    """By name: the fine volume and, for a pair, the coarse one."""
    fine = volumes_by_name(sources.data)
    if sources.coarse is None:
        return {name: [path] for name, path in fine.items()}
    partners = {_without_suffix(name): path for name, path in volumes_by_name(sources.coarse).items()}
    if sources.data.is_file() and len(partners) == 1:
        return {name: [path, *partners.values()] for name, path in fine.items()}
    if single := sorted(set(map(_without_suffix, fine)) ^ set(partners)):
        raise SuperResolutionError(
            f"no partner for {', '.join(single[:5])}: a pair has the same name in {sources.data} and {sources.coarse}"
        )
    return {name: [path, partners[_without_suffix(name)]] for name, path in fine.items()}


def volumes_by_name(data: Path) -> dict[str, Path]:
    from ..io import find_volumes  # needs SimpleITK, which training from a cache does not

    if not data.exists():
        raise SuperResolutionError(f"{data} does not exist")
    paths = find_volumes(data) if data.is_dir() else [data]
    ours = [marker.parent for name in (INDEX, RECORD) for marker in data.rglob(name)]  # runs kept among the scans
    paths = [path for path in paths if not any(path.is_relative_to(folder) for folder in ours if folder != data)]
    if not paths:
        raise SuperResolutionError(f"{data} holds no volumes")
    return {path.relative_to(data).as_posix() if path != data else data.name: path for path in sorted(paths)}


def _without_suffix(name: str) -> str:
    path = Path(name.removesuffix(".gz"))
    return path.with_suffix("").as_posix() if path.suffix[1:2].isalpha() else name


def _fingerprint(name: str, paths: list[Path], settings: list) -> str:
    """Changes when a source file, or a setting that shapes the entry, does."""
    from ..io.parts import files_of, stamps

    return _hashed([name, stamps([file for path in paths for file in files_of(path)]), settings])


def _hashed(facts: list) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:20]


def _make_entry(name: str, paths: list[Path], sources: Sources, scale: float | None, budget: int | None) -> Entry:
    fine, *partner = (_opened(path, sources, budget if len(paths) == 1 else None) for path in paths)
    if min(fine.grid.shape) < MIN_EDGE:
        raise SuperResolutionError(f"it has under {MIN_EDGE} voxels on an axis")
    if partner:
        fine, coarse, covered = matched_pair(_normalised(fine), _normalised(partner[0]), scale)
        share = fine.grid.voxel_count / (fine.grid.voxel_count + 2 * coarse.grid.voxel_count)
        box = densest_box(fine.voxels, budget and int(budget * share))
        fine, covered = fine.cropped(box), covered[box]
        coarse = coarse.cropped(coarse.grid.box_around(fine.grid.corners_lps()) or whole_box(coarse.grid.shape))
    else:
        fine, coarse, covered = _normalised(fine, densest_box(fine.voxels, budget)), None, None
    return Entry(name.partition("/")[0], replace(fine, name=name), foreground_points(fine.voxels, covered), coarse)


def _opened(path: Path, sources: Sources, budget: int | None) -> Volume:
    """In memory, unless it is too large for that and only a part of `budget` voxels is wanted."""
    from ..io import open_source

    source = open_source(path, input_spacing=sources.input_spacing)
    if len(source.frames) > 1:
        raise SuperResolutionError("it is 4D, and training takes 3D volumes")
    affordable = available_bytes() // _WORKING_BYTES_PER_VOXEL
    if source.grid.voxel_count <= affordable:
        return source.frames[0].cropped(whole_box(source.grid.shape))
    if budget is None or budget > affordable:
        raise TooLargeError("it is too large for this computer's memory; crop it, or set a low --cache-gb")
    return source.frames[0]


def _normalised(volume: Volume, box: Box | None = None) -> Volume:
    """A box of the volume, on the whole volume's scale, which is what a network meets when it is used."""
    scale = IntensityScale.measure(volume)
    if scale.lowest == scale.highest:
        raise SuperResolutionError("all its voxels have one value")
    part = volume.cropped(box or whole_box(volume.grid.shape))
    voxels = scale.normalise(part.voxels)
    return replace(part, voxels=voxels.clip(-_OUTLIER, _OUTLIER, out=voxels))
