"""A folder with one TIFF file a slice."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import SuperResolutionError
from ...volume.grid import Box, as_shape, box_shape
from ..formats import format_of, is_hidden
from ..lazy import LazyVoxels, failures_as_messages, missing_package
from ..source import Reading, Source

_DIGITS = re.compile(r"([0-9]+)")


def natural_order(path: Path) -> list[Any]:
    """A sort key that puts slice2 before slice10."""
    return [int(part) if n % 2 else part for n, part in enumerate(_DIGITS.split(path.as_posix().lower()))]


def slice_stacks(folder: Path) -> dict[str, list[Path]]:
    """Single-page files in natural order, by their names' pattern. A lone preview beside a stack is left out."""
    files = [path for path in folder.iterdir() if format_of(path) == "TIFF" and not is_hidden(path.name)]
    files.sort(key=natural_order)
    patterns = defaultdict(list)
    for path in files:
        patterns[_DIGITS.sub("#", path.stem.lower())].append(path)
    stacks = {pattern: paths for pattern, paths in patterns.items() if len(paths) > 1} or {"*": files}
    return {pattern: paths for pattern, paths in stacks.items() if len(paths) > 1 and _are_slices(paths)}


def open_tiff_folder(stacks: dict[str, list[Path]], reading: Reading) -> Source:
    from .pages import read_slice

    found = {
        str(number): (f"{len(paths)} files like {paths[0].name}", paths)
        for number, paths in enumerate(stacks.values(), 1)
    }
    paths = reading.one_series(found)
    _check_numbering(paths, reading.name)
    with failures_as_messages(f"{reading.name}/{paths[0].name}"):
        first = read_slice(paths[0])
    shape = as_shape((len(paths), *first.shape[:2]))
    reading.check_size(shape)
    dtype = reading.voxel_type(first.dtype, first.shape[-1])

    def read(box: Box) -> np.ndarray:
        voxels = np.empty(box_shape(box), dtype)
        for plane, path in zip(voxels, paths[box[0]], strict=True):
            with failures_as_messages(f"{reading.name}/{path.name}"):
                values = read_slice(path)
            if (values.shape, values.dtype) != (first.shape, first.dtype):
                raise SuperResolutionError(
                    f"{reading.name}/{path.name} differs from the first slice in size or type; move it away"
                )
            plane[:] = reading.one_channel(values[box[1:]])
        return voxels

    return Source.of([LazyVoxels(shape, dtype, reading.name, read)], reading.grid(shape, None), reading.name)


def _are_slices(paths: list[Path]) -> bool:
    """Judged by the first file that opens, so that a damaged one is reported when it is read."""
    try:
        from .pages import is_single_page
    except ModuleNotFoundError as error:
        raise missing_package(error, "reading TIFF") from error
    for path in paths:
        try:
            with failures_as_messages(path.name):
                return is_single_page(path)
        except SuperResolutionError:
            continue
    return False


def _check_numbering(paths: list[Path], name: str) -> None:
    """A missing file would shift every slice after it, and two counters mean channels or time points."""
    numbers = zip(*(natural_order(Path(path.stem))[1::2] for path in paths), strict=False)
    counters = [values for values in numbers if len(set(values)) > 1]
    if len(counters) > 1 and all(len(set(values)) < len(values) for values in counters):
        raise SuperResolutionError(
            f"the files in {name} are numbered in two ways, as channels or time points are; give each its own folder"
        )
    if len(counters) == 1:
        steps = [after - before for before, after in pairwise(counters[0])]
        usual, count = Counter(steps).most_common(1)[0]
        if 0.7 * len(steps) <= count < len(steps):
            odd = next(n for n, step in enumerate(steps) if step != usual)
            raise SuperResolutionError(
                f"a slice is missing from {name} between {paths[odd].name} and {paths[odd + 1].name}; "
                "restore it, or renumber the files if none is"
            )
