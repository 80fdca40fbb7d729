"""TIFF in, where tifffile is missing, as it is in Slicer. The spacing always has to be given."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import SuperResolutionError
from ..volume.grid import Box, as_shape
from .imagej import value_calibration
from .lazy import LazyVoxels
from .source import Reading, Source


def open_tiff(path: Path, reading: Reading) -> Source:
    with _opened(path) as image:
        depth, first = image.n_frames, _page(image, 0)
        if any(word in str(image.tag_v2.get(270)) for word in ("channels=", "frames=", "<OME")):
            raise SuperResolutionError(
                f"reading {reading.name} needs a package that is not installed: pip install tifffile"
            )
    shape = as_shape((depth, *first.shape[:2]))
    reading.check_size(shape[1:] if depth == 1 else shape)
    dtype = reading.voxel_type(first.dtype, first.shape[-1])

    def read(box: Box) -> np.ndarray:
        with _opened(path) as image:
            return np.stack([reading.one_channel(_page(image, k)[box[1:]]).copy() for k in range(depth)[box[0]]])

    return Source.of([LazyVoxels(shape, dtype, reading.name, read)], reading.grid(shape, None), reading.name)


def is_single_page(path: Path) -> bool:
    with _opened(path) as image:
        return not image.is_animated


def read_slice(path: Path) -> np.ndarray:
    """[j, i, channel] of a single-page file."""
    with _opened(path) as image:
        return _page(image, 0)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Of a file that is cut short, Pillow only warns.
    with warnings.catch_warnings(action="error", category=UserWarning), Image.open(path, formats=["TIFF"]) as image:
        yield image


def _page(image: Any, number: int) -> np.ndarray:
    image.seek(0)
    description = str(image.tag_v2.get(270))
    image.seek(number)
    values = np.atleast_3d(np.asarray(image.convert("RGB") if image.mode == "P" else image))
    return value_calibration(description, values.dtype, Path(image.filename).name)(values)
