"""Training volumes on disk: normalised, 16 bits a voxel, and read a box at a time with numpy alone.

A cache is a folder with `cache.json` and plain `.npy` files, so it can be copied to another computer.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SuperResolutionError
from ..runtime.atomic import atomic_path
from ..volume.grid import Grid, Shape, as_shape
from ..volume.header import Header
from ..volume.volume import Volume
from .stored import read_record

INDEX = "cache.json"
BYTES_PER_VOXEL = 2
_LEVELS = 2 * 32767


@dataclass(frozen=True)
class PackedVoxels:
    """Indexed like an array, it gives float32: `centre + step * stored`."""

    path: Path
    shape: Shape
    centre: float
    step: float
    dtype = np.dtype(np.float32)

    @property
    def stored(self) -> np.ndarray:
        """int16, memory-mapped."""
        return _mapped(self)

    def __getitem__(self, index: Any) -> np.ndarray:
        values = self.stored[index].astype(np.float32)
        values *= self.step
        values += self.centre
        return values


@lru_cache(maxsize=128)  # each map holds a file open, and macOS allows a process 256
def _mapped(voxels: PackedVoxels) -> np.ndarray:
    return np.asarray(np.load(voxels.path, mmap_mode="r"))


def release_files() -> None:
    """Windows neither replaces nor removes a file that is mapped. Voxels are mapped again when they are next read."""
    _mapped.cache_clear()


@dataclass(frozen=True, eq=False)
class Entry:
    subject: str
    fine: Volume
    foreground: np.ndarray
    """[n, 3]: indices of fine voxels, drawn evenly from the foreground."""
    coarse: Volume | None = None
    """A real scan of the same anatomy, on a parallel grid and the same intensity scale."""
    marks: tuple[str, ...] = ()
    """Hashes of where it came from and of what it holds. Entries that share either one are the same data."""


def is_cache(folder: Path) -> bool:
    return (folder / INDEX).is_file()


def open_cache(folder: Path) -> list[Entry]:
    index = read_record(folder / INDEX)
    if not index["finished"]:
        raise SuperResolutionError(f"the cache {folder} was not finished; prepare it again")
    return [open_entry(folder, record) for record in index["entries"]]


def open_entry(folder: Path, record: dict[str, Any]) -> Entry:
    try:
        fine = _open_volume(folder, record["fine"], record["name"])
        coarse = _open_volume(folder, record["coarse"], record["name"]) if record["coarse"] else None
        points = np.load(folder / record["foreground"]).astype(int)
        return Entry(record["subject"], fine, points, coarse, (record["key"], _digest(folder, record)))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise SuperResolutionError(
            f"the cache {folder} lacks part of {record['name']} ({error}); copy or prepare it again"
        ) from error


def store_entry(folder: Path, key: str, entry: Entry) -> dict[str, Any]:
    """Write an entry whose voxels are in memory, and return its record for the index."""
    record = {
        "key": key,
        "name": entry.fine.name,
        "subject": entry.subject,
        "fine": _store_volume(folder / f"{key}.fine.npy", entry.fine),
        "coarse": entry.coarse and _store_volume(folder / f"{key}.coarse.npy", entry.coarse),
        "foreground": _save(folder / f"{key}.foreground.npy", entry.foreground.astype(np.uint16)),
    }
    _digest(folder, record)
    return record


def _digest(folder: Path, record: dict[str, Any]) -> str:
    """A hash of the stored voxels and their place. It is added to a record that lacks it, as 0.1.0's do."""
    if "digest" not in record:
        digest = hashlib.sha256()
        for volume in filter(None, (record["fine"], record["coarse"])):
            with (folder / volume["file"]).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
            digest.update((np.round(volume["index_to_lps"], 5) + 0.0).tobytes())
        record["digest"] = digest.hexdigest()[:20]
    return str(record["digest"])


def _open_volume(folder: Path, record: dict[str, Any], name: str) -> Volume:
    voxels = PackedVoxels(folder / record["file"], as_shape(record["shape"]), record["centre"], record["step"])
    # Checked without mapping it: Windows takes the map of a file that is cut short for a lack of memory.
    with voxels.path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape = np.lib.format.read_array_header_1_0(file)[0]
        if shape != voxels.shape or voxels.path.stat().st_size < file.tell() + BYTES_PER_VOXEL * prod(shape):
            raise ValueError("its size has changed")
    return Volume(voxels, Grid(voxels.shape, record["index_to_lps"]), name, Header(thickness=record["thickness"]))


def _store_volume(path: Path, volume: Volume) -> dict[str, Any]:
    lowest, highest = float(volume.voxels.min()), float(volume.voxels.max())
    centre, step = (lowest + highest) / 2, (highest - lowest) / _LEVELS or 1.0
    stored = np.empty(volume.grid.shape, np.int16)
    for plane, values in zip(stored, volume.voxels, strict=True):
        plane[:] = np.rint((values - centre) / step).clip(-32767, 32767)
    return {
        "file": _save(path, stored),
        "shape": volume.grid.shape,
        "index_to_lps": volume.grid.index_to_lps.tolist(),
        "thickness": volume.header.thickness,
        "centre": centre,
        "step": step,
    }


def _save(path: Path, values: np.ndarray) -> str:
    values = np.ascontiguousarray(values)
    with atomic_path(path) as scratch, scratch.open("wb") as file:  # np.save would not say that the disk is full
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
        file.write(values.data)
    return path.name
