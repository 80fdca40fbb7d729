"""Multi-page TIFF in and out, with ImageJ's or OME's calibration."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...errors import SuperResolutionError
from ...volume.grid import Box, as_shape
from ..lazy import LazyVoxels, uncompressed_frames
from ..source import Reading, Source
from ..units import millimetres_per, seconds_per
from .imagej import value_calibration

_POSE_KEY = "ijk_to_lps"  # TIFF has no field for an origin or axis directions


def open_tiff(path: Path, reading: Reading) -> Source:
    # A stack written a page at a time claims to be one series a page, unless tifffile's own notes are ignored.
    probe: Any
    file: Any
    with _complaints_raised(), tifffile.TiffFile(path) as probe:
        paged = probe.is_shaped and probe.shaped_metadata[0]["shape"] == list(probe.pages.first.shape)
    with _complaints_raised(), tifffile.TiffFile(path, is_shaped=False if paged else None) as file:
        stacks = [series for series in file.series if series.size > series.keyframe.size] or file.series[:1]
        found = {str(n + 1): (" x ".join(map(str, series.shape[::-1])), series) for n, series in enumerate(stacks)}
        series = reading.one_series(found)
        if not file.is_ome and any(
            other.shape[-2:] == series.shape[-2:] for other in file.series if other not in stacks
        ):
            raise SuperResolutionError(f"the pages of {reading.name} differ in type or encoding; save it again")
        ome = _ome_pixels(file, file.series.index(series))
        ijk_to_lps, interval = _geometry(file, ome), _frame_interval(file, ome)
        stored, offset = series.dtype.newbyteorder(file.byteorder), series.dataoffset
        calibrated = value_calibration(file.pages.first.description, stored, reading.name)

    page = series.keyframe
    pages = _page_numbers(series)
    frame_count, depth, page_channels = pages.shape
    shape = as_shape((depth, page.imagelength, page.imagewidth))
    reading.check_size(shape[1:] if depth == 1 else shape, frame_count)
    _refuse_palette(page, reading.name)
    dtype = reading.voxel_type(calibrated(np.zeros(1, stored)).dtype, page_channels * page.samplesperpixel)

    def read_page(number: int) -> np.ndarray:
        if offset is not None:  # ImageJ lists only the first page of a file over 4 GB
            values = np.fromfile(path, stored, page.size, offset=offset + number * page.nbytes)
            return _channels_last(values.reshape(page.shape), page.axes)
        with _complaints_raised():
            return _channels_last(series[number].asarray(), page.axes)

    def read(frame: int, box: Box) -> np.ndarray:
        voxels = np.empty([side.stop - side.start for side in box], dtype)
        file.filehandle.open()
        try:
            for plane, numbers in zip(voxels, pages[frame, box[0]].tolist(), strict=True):
                channels = np.concatenate([read_page(n)[box[1:]] for n in numbers], axis=-1)
                plane[:] = reading.one_channel(calibrated(channels))
        finally:
            file.filehandle.close()
        return voxels

    in_order = page.samplesperpixel == page_channels == 1 and (pages.ravel() == np.arange(pages.size)).all()
    if offset is not None and in_order and calibrated is np.asarray:
        frames = uncompressed_frames(path, offset, (frame_count, *shape), stored, reading.name)
    else:
        frames = [LazyVoxels(shape, dtype, reading.name, partial(read, frame)) for frame in range(frame_count)]
    frame_step = interval if frame_count > 1 else None
    return Source.of(frames, reading.grid(shape, ijk_to_lps), reading.name, frame_step=frame_step)


def is_single_page(path: Path) -> bool:
    with _complaints_raised(), tifffile.TiffFile(path) as file:
        return not file.pages.is_multipage and (file.imagej_metadata or {}).get("images", 1) == 1


def read_slice(path: Path) -> np.ndarray:
    """[j, i, channel] of a single-page file."""
    with _complaints_raised(), tifffile.TiffFile(path) as file:
        page: Any = file.pages.first
        _refuse_palette(page, path.name)
        return value_calibration(page.description, page.dtype, path.name)(_channels_last(page.asarray(), page.axes))


def write_tiff(source: Source, path: Path) -> None:
    grid, voxels = source.grid, source.stacked()
    i, j, k = grid.spacing_ijk.tolist()
    fields = {"unit": "mm", "spacing": k, _POSE_KEY: json.dumps(grid.ijk_to_lps[:3].tolist())}
    if len(voxels) > 1:
        fields["finterval"] = source.frame_step
    with tifffile.TiffWriter(path, bigtiff=voxels.nbytes > 2**32 - 2**25) as file:
        # tifffile's ImageJ mode refuses most voxel types, although ImageJ reads most of them.
        file.write(
            voxels,
            photometric="minisblack",
            resolution=(1 / i, 1 / j),
            resolutionunit="NONE",
            description=tifffile.imagej_description(voxels.shape, "TZYX", **fields),
            metadata=None,
        )


def _page_numbers(series: Any) -> np.ndarray:
    """[frame, k, channel]. The only axis across pages is k, whatever the file calls it."""
    count = series.ndim - series.keyframe.ndim
    axes, sizes = series.axes[:count], series.shape[:count]
    numbers = np.arange(math.prod(sizes)).reshape(sizes)
    if count < 2:
        return numbers.reshape(1, -1, 1)
    channel = [axes.index("C")] if "C" in axes else []
    k = axes.index("Z") if "Z" in axes else max(axis for axis in range(count) if axis not in channel)
    numbers = np.moveaxis(numbers, [k, *channel], range(count - 1 - len(channel), count))
    return numbers.reshape(-1, sizes[k], sizes[channel[0]] if channel else 1)


def _channels_last(values: np.ndarray, axes: str) -> np.ndarray:
    return np.moveaxis(values, axes.index("S"), -1) if "S" in axes else values[..., None]


def _refuse_palette(page: Any, name: str) -> None:
    # ImageJ stores a display colour table as a palette; its values are still measurements.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not page.is_imagej:
        table = page.colormap
        if not (table == table[0]).all():
            raise SuperResolutionError(f"{name} is a colour image with a palette; save it as grey values")


def _ome_pixels(file: Any, series_number: int) -> dict[str, Any]:
    if not file.is_ome:
        return {}
    images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
    return dict((images[series_number] if isinstance(images, list) else images)["Pixels"])


def _frame_interval(file: Any, pixels: dict[str, Any]) -> float:
    """In seconds."""
    fields = file.imagej_metadata or {}
    interval = pixels.get("TimeIncrement") or fields.get("finterval") or 1
    return float(interval) * (seconds_per(pixels.get("TimeIncrementUnit") or fields.get("tunit")) or 1)


def _geometry(file: Any, pixels: dict[str, Any]) -> np.ndarray | None:
    """ijk to LPS. A resolution in dots an inch is only a default for printing, so it is not used."""
    if pixels:
        sizes = [
            pixels.get(f"PhysicalSize{axis}", 0) * (millimetres_per(pixels.get(f"PhysicalSize{axis}Unit", "um")) or 0)
            for axis in "XYZ"
        ]
        return np.diag([*sizes, 1.0]) if all(sizes) else None
    fields = file.imagej_metadata or {}
    if _POSE_KEY in fields:
        return np.array([*json.loads(fields[_POSE_KEY]), [0, 0, 0, 1]])
    units = [millimetres_per(fields.get(key, fields.get("unit"))) or 0 for key in ("unit", "yunit", "zunit")]
    if not all(units):
        return None
    per_unit_i, per_unit_j = file.pages.first.resolution
    sizes = [1 / per_unit_i, 1 / per_unit_j, abs(fields.get("spacing", 1.0))]  # ImageJ leaves out a spacing of 1
    matrix = np.diag([*np.multiply(sizes, units), 1.0])
    matrix[:3, 3] -= matrix[:3, :3] @ [fields.get(f"{axis}origin", 0.0) for axis in "xyz"]  # stated in pixels
    return matrix


@contextmanager
def _complaints_raised() -> Iterator[None]:
    """tifffile logs a broken chain of pages and goes on with those it has. A broken tag alone does no harm."""
    complaints: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if (record.levelno >= logging.ERROR and "TiffTag" not in text) or "series" in text:
            complaints.append(text)
        return False

    tifffile.logger().addFilter(collect)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(collect)
    if complaints:
        raise ValueError(complaints[0])
