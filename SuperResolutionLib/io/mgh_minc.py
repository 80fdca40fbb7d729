"""FreeSurfer's MGH and MINC in, through nibabel."""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import LPS_TO_RAS
from .formats import open_unpacked
from .lazy import frames_read_whole
from .plain_arrays import frames_in_file
from .source import Reading, Source

nib.imageglobals.logger.setLevel(logging.CRITICAL + 1)  # it prints each header field that it repairs or rejects


def open_mgh(path: Path, reading: Reading) -> Source:
    with open_unpacked(path) as file:
        image: Any = nib.MGHImage.from_stream(file)
    size = tuple(map(int, image.shape))
    shape, frame_count = size[2::-1], math.prod(size[3:])
    reading.check_size(shape, frame_count)
    axes = {"frame": frame_count, **dict(zip("kji", shape, strict=True))}
    frames = frames_in_file(path, int(image.dataobj.offset), axes, image.dataobj.dtype, reading)
    step = float(image.header["tr"]) / 1000
    frame_step = None if len(size) < 4 else step if 0 < step < math.inf else 1.0
    return Source.of(frames, reading.grid(shape, LPS_TO_RAS @ image.affine), reading.name, frame_step=frame_step)


def open_minc(path: Path, reading: Reading) -> Source:
    with open_unpacked(path) as file:
        kind = nib.Minc1Image if nib.minc1.Minc1Header.may_contain_header(file.read(4)) else nib.Minc2Image
    image = kind.from_file_map(kind.make_file_map({"image": str(path)}))
    if len(image.shape) > 4:
        raise SuperResolutionError(f"{reading.name} has {len(image.shape)} dimensions; only 3D and 4D MINC is read")
    # nibabel keeps MINC's own order, slowest axis first, which is this library's too.
    shape, frame_count = image.shape[-3:], math.prod(image.shape[:-3])
    reading.check_size(shape, frame_count)
    dtype = np.dtype(np.float32)
    frames = frames_read_whole(lambda: np.asarray(image.dataobj, dtype), (frame_count, *shape), dtype, reading.name)
    grid = reading.grid(shape, (LPS_TO_RAS @ image.affine)[:, [2, 1, 0, 3]])
    proxy: Any = image.dataobj  # the image's own header has lost the step of time
    frame_step = (proxy.minc_file.get_zooms()[0] or 1.0) if len(image.shape) == 4 else None
    return Source.of(frames, grid, reading.name, frame_step=frame_step)
