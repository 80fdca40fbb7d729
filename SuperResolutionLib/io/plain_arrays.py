"""An array that follows a header byte for byte, packed or not, as in NIfTI, NRRD and MGH."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .formats import is_packed, open_unpacked
from .lazy import LazyVoxels, check_length, frames_read_whole, uncompressed_frames
from .source import Reading

_MOST_THAT_GZIP_SHRINKS = 1032
_PIECE_BYTES = 2**24
_PLAIN_ORDER = ["frame", "k", "j", "i"]

Axes = dict[str, int]
"""Sizes, slowest axis first. 'k', 'j' and 'i' are there, 'frame' may be, and any other holds channels."""


def frames_in_file(path: Path, offset: int, axes: Axes, stored: np.dtype, reading: Reading) -> list[LazyVoxels]:
    """They can be read in parts, unless the file is packed or holds its frames or channels voxel by voxel."""
    declared = offset + math.prod(axes.values()) * stored.itemsize
    check_length(reading.name, path.stat().st_size * (_MOST_THAT_GZIP_SHRINKS if is_packed(path) else 1), declared)
    long_axes = [name for name, size in axes.items() if size > 1]
    if not is_packed(path) and long_axes == [name for name in _PLAIN_ORDER if name in long_axes]:
        return uncompressed_frames(path, offset, _plain_shape(axes), stored, reading.name)

    def load() -> np.ndarray:
        with open_unpacked(path) as file:
            file.seek(offset)
            return read_array(file, math.prod(axes.values()), stored, reading.name)

    return frames_of_array(load, axes, stored, reading)


def frames_of_array(load: Callable[[], np.ndarray], axes: Axes, stored: np.dtype, reading: Reading) -> list[LazyVoxels]:
    """`load` gives all the values, in the file's order."""
    shape = _plain_shape(axes)
    channel_count = math.prod(axes.values()) // math.prod(shape)
    places = [list(axes).index(name) for name in _PLAIN_ORDER if name in axes]

    def in_order() -> np.ndarray:
        values = np.moveaxis(load().reshape(list(axes.values())), places, range(len(places)))
        return reading.one_channel(values.reshape(*shape, channel_count))

    return frames_read_whole(in_order, shape, reading.voxel_type(stored, channel_count), reading.name, channel_count)


def read_array(file: Any, count: int, stored: np.dtype, name: str) -> np.ndarray:
    """In pieces, since an unpacker would hold a second copy of all that is asked for at once."""
    values = np.empty(count, stored)
    space, filled = values.view(np.uint8).data, 0
    while filled < len(space) and (piece := file.readinto(space[filled : filled + _PIECE_BYTES])):
        filled += piece
    check_length(name, filled, len(space))
    while file.read(_PIECE_BYTES):  # a checksum is checked only at the end
        pass
    return values


def _plain_shape(axes: Axes) -> tuple[int, ...]:
    return tuple(axes.get(name, 1) for name in _PLAIN_ORDER)
