"""OME-Zarr 0.4 and 0.5 in, and multiscale 0.5 out. ome-zarr-models reads and builds the metadata."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike
from ome_zarr_models.v04.multiscales import Multiscale as Multiscale04
from ome_zarr_models.v05.axes import Axis
from ome_zarr_models.v05.image import ImageAttrs
from ome_zarr_models.v05.multiscales import Dataset, Multiscale
from zarr.codecs import BloscCodec, Crc32cCodec

from ...errors import SuperResolutionError
from ...volume.grid import Box, Grid, as_box, as_shape, box_shape
from ...volume.volume import to_voxel_type
from ..lazy import LazyVoxels
from ..source import Reading, Source
from ..units import millimetres_per, seconds_per

CHUNK_EDGE = 128
FORMAT_VERSION = 1
_OWN_KEY = "superresolution"  # OME-Zarr 0.5 has no field for axis directions
_SLAB_BYTES = 2**29


def open_ome_zarr(path: Path, reading: Reading) -> Source:
    group: Any = zarr.open_group(path.resolve(), mode="r")
    if "bioformats2raw.layout" in group.attrs.get("ome", group.attrs):
        images = {name: ("image", image) for name, image in sorted(group.groups()) if name.isdigit()}
        group = reading.one_series(images)
    attributes = group.attrs.get("ome", group.attrs)
    if "multiscales" not in attributes or attributes.get("version", "0.5") not in ("0.4", "0.5"):
        raise SuperResolutionError(f"{reading.name} is not an OME-Zarr image of version 0.4 or 0.5")
    multiscale = (Multiscale if "ome" in group.attrs else Multiscale04).model_validate(attributes["multiscales"][0])
    array = group[multiscale.datasets[0].path]
    time, space = _time_and_space(multiscale.axes, array, reading.name)
    shape, frame_count = [array.shape[axis] for axis in space], math.prod(array.shape[axis] for axis in time)
    reading.check_size(shape, frame_count)
    channel_count = math.prod(array.shape[:-3]) // frame_count
    dtype = reading.voxel_type(array.dtype, channel_count)

    scale, shift = np.ones(array.ndim), np.zeros(array.ndim)
    for step in (*multiscale.datasets[0].coordinateTransformations, *(multiscale.coordinateTransformations or ())):
        factor = np.array(getattr(step, "scale", 1.0))
        scale, shift = scale * factor, shift * factor + getattr(step, "translation", 0.0)
    units = np.array([millimetres_per(multiscale.axes[axis].unit) or 0 for axis in space])
    spacing_ijk, ijk_to_lps, notes = (scale[space] * units)[::-1], None, []
    if (own := group.attrs.get(_OWN_KEY)) is not None:
        ijk_to_lps = _own_geometry(own, array, reading.name)
        change = spacing_ijk / np.linalg.norm(ijk_to_lps[:3, :3], axis=0)
        if units.all() and not np.allclose(change, 1):
            ijk_to_lps[:3, :3] *= change
            notes.append(f"The scale of {reading.name} was changed after it was written; the new one is used.")
    elif units.all():
        ijk_to_lps = np.diag([*spacing_ijk, 1.0])
        ijk_to_lps[:3, 3] = (shift[space] * units)[::-1]

    order = tuple(axis - array.ndim for axis in space)
    reads = (_BoxReader(array, (frame,) * len(time), order, reading) for frame in range(frame_count))
    frames = [LazyVoxels(as_shape(shape), dtype, reading.name, read, random_access=True) for read in reads]
    frame_step = float(scale[0]) * (seconds_per(multiscale.axes[0].unit) or 1) if frame_count > 1 else None
    return Source.of(frames, reading.grid(shape, ijk_to_lps), reading.name, frame_step=frame_step, notes=tuple(notes))


def _time_and_space(axes: Any, array: Any, name: str) -> tuple[list[int], list[int]]:
    """The numbers of the time axis, if any, and of z, y and x. The format demands time first and space last."""
    names = [str(axis.name) for axis in axes]
    stored = getattr(array.metadata, "dimension_names", None) or ()
    if len(names) != array.ndim or (sorted(map(str, stored)) == sorted(names) and list(stored) != names):
        raise SuperResolutionError(f"{name} contradicts itself: its axes are not those of its array; export it again")
    space = [number for number, axis in enumerate(axes) if axis.type == "space"]
    if sorted(names[number].lower() for number in space) == ["x", "y", "z"]:
        space.sort(key=lambda number: names[number].lower(), reverse=True)
    return [number for number, axis in enumerate(axes) if axis.type == "time"], space


def _own_geometry(own: Any, array: Any, name: str) -> np.ndarray:
    if own["format_version"] > FORMAT_VERSION:
        raise SuperResolutionError(f"{name} was written by a newer version of SuperResolution; update it")
    # In Zarr a missing chunk means background. This library writes them all, so that an incomplete copy shows.
    if own["chunk_count"] == array.nchunks and array.nchunks_initialized < array.nchunks:
        raise SuperResolutionError(f"{name} is cut short: some of its chunks are missing; copy it again")
    return np.array(own["ijk_to_lps"])


@dataclass(eq=False)
class _BoxReader:
    array: Any
    frame: tuple[int, ...]
    order: tuple[int, ...]
    """Which of the array's axes are k, j and i, counted from its end."""
    reading: Reading
    slab: dict[int, np.ndarray] = field(default_factory=dict)
    """The last layer of chunks from which a whole slice was read, because sampling reads slice after slice."""

    def __call__(self, box: Box) -> np.ndarray:
        depth, plane = self.array.chunks[self.order[0]], [self.array.shape[axis] for axis in self.order[1:]]
        if box_shape(box) != (1, *plane) or depth * math.prod(plane) * self.array.dtype.itemsize > _SLAB_BYTES:
            self.slab.clear()
            return self._read(box)
        layer, within = divmod(box[0].start, depth)
        if layer not in self.slab:
            self.slab.clear()
            self.slab[layer] = self._read((slice(layer * depth, (layer + 1) * depth), box[1], box[2]))
        return self.slab[layer][within : within + 1].copy()

    def __reduce__(self) -> tuple:
        return _BoxReader, (self.array, self.frame, self.order, self.reading)

    def _read(self, box: Box) -> np.ndarray:
        values = self.array[(*self.frame, ..., *(box[self.order.index(axis)] for axis in (-3, -2, -1)))]
        values = np.moveaxis(values, self.order, (-3, -2, -1))
        return self.reading.one_channel(np.moveaxis(values.reshape(-1, *values.shape[-3:]), 0, -1))


def create_pyramid(
    path: Path, grid: Grid, dtype: DTypeLike, chunk_edge: int = CHUNK_EDGE, frames: tuple[int, float] | None = None
) -> None:
    """Empty arrays '0', '1', ..., each half the one before, down to one chunk. `frames` is (count, step)."""
    group = zarr.create_group(path)
    counts, steps = ([], []) if frames is None else ([frames[0]], [frames[1]])
    axes = [Axis(name="t", type="time", unit="second")] * len(counts)
    axes += [Axis(name=name, type="space", unit="millimeter") for name in "zyx"]
    datasets = []
    for level in range(level_count(grid.shape, chunk_edge)):
        shape = [math.ceil(size / 2**level) for size in grid.shape]
        group.create_array(
            str(level),
            shape=(*counts, *shape),
            dtype=np.dtype(dtype),
            chunks=(*[1] * len(counts), *(min(size, chunk_edge) for size in shape)),
            compressors=[BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"), Crc32cCodec()],
            dimension_names=[axis.name for axis in axes],
        )
        first_centre = grid.ijk_to_lps[2::-1, 3] + grid.spacing * (2**level - 1) / 2
        scale, translation = [*steps, *(grid.spacing * 2**level)], [*[0.0] * len(steps), *first_centre]
        datasets.append(Dataset.build(path=str(level), scale=scale, translation=translation))
    image = ImageAttrs(version="0.5", multiscales=[Multiscale(axes=axes, datasets=tuple(datasets), type="mean")])
    own = {"format_version": FORMAT_VERSION, "ijk_to_lps": grid.ijk_to_lps.tolist()}
    own["chunk_count"] = open_level(path, 0).nchunks
    group.attrs.update({"ome": image.model_dump(mode="json", exclude_none=True), _OWN_KEY: own})


def pyramid_holds(path: Path, grid: Grid, dtype: DTypeLike) -> bool:
    """Whether it was created for this grid and voxel type."""
    group: Any = zarr.open_group(path, mode="r")
    in_place = np.allclose(group.attrs[_OWN_KEY]["ijk_to_lps"], grid.ijk_to_lps, rtol=1e-5, atol=1e-5)
    return bool(in_place and group["0"].shape == grid.shape and group["0"].dtype == dtype)


def level_count(shape: tuple[int, ...], chunk_edge: int = CHUNK_EDGE) -> int:
    return 1 + max(0, math.ceil(math.log2(max(shape) / chunk_edge)))


def open_level(path: Path, level: int) -> Any:
    with zarr.config.set({"array.write_empty_chunks": True}):
        return zarr.open_array(path / str(level), mode="r+")


def boxes(shape: tuple[int, ...], edge: int) -> Iterator[Box]:
    """Blocks that cover the last three axes exactly once."""
    for starts in product(*(range(0, size, edge) for size in shape[-3:])):
        yield as_box(starts, np.minimum(np.add(starts, edge), shape[-3:]))


def fill_from_finer(path: Path, level: int, box: Box) -> None:
    """Write a box of `level` as the means of 2 x 2 x 2 voxels of the level before."""
    finer, coarser = open_level(path, level - 1), open_level(path, level)
    for frame in np.ndindex(finer.shape[:-3]):
        values = finer[(*frame, *(slice(2 * side.start, 2 * side.stop) for side in box))]
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        for axis in range(3):
            along = np.moveaxis(values, axis, 0)
            means = along[::2].copy(order="K")  # the last of an odd count stands alone
            means[: len(along) // 2] += along[1::2]
            means[: len(along) // 2] /= 2
            values = np.moveaxis(means, 0, axis)
        coarser[(*frame, *box)] = to_voxel_type(values, finer.dtype)


def write_ome_zarr(source: Source, path: Path) -> None:
    frames = (len(source.frames), source.frame_step or 1.0) if len(source.frames) > 1 else None
    create_pyramid(path, source.grid, source.dtype, frames=frames)
    finest = open_level(path, 0)
    for number, frame in enumerate(source.frames):
        for box in boxes(source.grid.shape, 2 * CHUNK_EDGE):
            finest[(number, *box) if frames else box] = frame.voxels[box]
    for level in range(1, level_count(source.grid.shape)):
        for box in boxes(open_level(path, level).shape, CHUNK_EDGE):
            fill_from_finer(path, level, box)
