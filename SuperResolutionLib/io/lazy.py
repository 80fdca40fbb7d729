"""Voxels that stay on disk until they are sliced, and one kind of message for whatever goes wrong there."""

from __future__ import annotations

import errno
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..errors import SuperResolutionError, TooLargeError
from ..runtime.memory import available_bytes, describe_bytes
from ..volume.grid import Box, Shape, as_box, as_shape, box_shape

_SMALL_BYTES = 2**26  # not worth asking the operating system about
_NOT_THE_FILES_FAULT = ("ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EMFILE", "ENFILE", "EIO", "ESTALE", "ETIMEDOUT")
_OUT_OF_MEMORY = "allocate memory|bad_alloc|bad allocation|out of memory|start new thread|failed to map segment"
_CAUSES = {  # libraries tell these apart only by their words
    "No usable temporary directory": "cannot be read without room in the folder for temporary files; make some",
    "password required": "is protected by a password; unpack it first",
    "missing (required )?dependencies|requires the 'imagecodecs'|compression method is not supported": (
        "is compressed in a way that no installed package decodes; export it uncompressed"
    ),
}


class DamagedError(SuperResolutionError):
    """A decoder failed, and nothing points to another cause than the file."""


@dataclass(frozen=True, eq=False)
class LazyVoxels:
    shape: Shape
    dtype: np.dtype
    name: str
    read: Callable[[Box], np.ndarray]
    random_access: bool = False
    """A box costs about its own size to read, and `read` can be sent to another process."""

    def __getitem__(self, box: Box) -> np.ndarray:
        starts, stops, steps = zip(
            *(side.indices(size) for side, size in zip(box, self.shape, strict=True)), strict=True
        )
        box = as_box(starts, stops)
        _check_memory(self.name, math.prod(box_shape(box)) * self.dtype.itemsize)
        with failures_as_messages(self.name):
            return np.ascontiguousarray(self.read(box)[:: steps[0], :: steps[1], :: steps[2]], self.dtype)


def frames_read_whole(
    load: Callable[[], np.ndarray], shape: tuple[int, ...], dtype: np.dtype, name: str, channel_count: int = 1
) -> list[LazyVoxels]:
    """For files that can only be decoded whole. `load` gives [frame, k, j, i] of `shape`, and is called once."""

    @cache
    def loaded() -> np.ndarray:
        _check_memory(name, 2 * math.prod(shape) * channel_count * dtype.itemsize)  # libraries decode, then copy
        return load().reshape(shape)

    def read(frame: int, box: Box) -> np.ndarray:
        return loaded()[frame][box]

    return [LazyVoxels(as_shape(shape[1:]), dtype, name, partial(read, frame)) for frame in range(shape[0])]


def uncompressed_frames(
    path: Path, offset: int, shape: tuple[int, ...], stored: np.dtype, name: str
) -> list[LazyVoxels]:
    """For [frame, k, j, i] lying plainly in a file from byte `offset` on."""
    frame_bytes = math.prod(shape[1:]) * stored.itemsize
    check_length(name, path.stat().st_size, offset + shape[0] * frame_bytes)
    size = as_shape(shape[1:])
    reads = (partial(_read_box, path.resolve(), offset + n * frame_bytes, size, stored) for n in range(shape[0]))
    return [LazyVoxels(size, stored.newbyteorder("="), name, read, random_access=True) for read in reads]


def _read_box(path: Path, offset: int, shape: Shape, stored: np.dtype, box: Box) -> np.ndarray:
    # Mapped anew each time, so that pages already read do not stay with the process.
    return np.array(np.memmap(path, stored, "r", offset, shape)[box])


def rescaled(voxels: LazyVoxels, slope: float, intercept: float) -> LazyVoxels:
    dtype = np.result_type(voxels.dtype, np.float32)
    return replace(voxels, dtype=dtype, read=partial(_read_rescaled, voxels, dtype, slope, intercept))


def _read_rescaled(voxels: LazyVoxels, dtype: np.dtype, slope: float, intercept: float, box: Box) -> np.ndarray:
    values = np.multiply(voxels.read(box), slope, dtype=dtype)
    values += intercept
    return values


def check_length(name: str, present: int, declared: int) -> None:
    if present < declared:
        raise SuperResolutionError(
            f"{name} is cut short: its header declares {declared:,} bytes, more than it holds; copy or export it again"
        )


def _check_memory(name: str, needed: int) -> None:
    if needed > _SMALL_BYTES and needed > (free := available_bytes()):
        raise TooLargeError(
            f"reading {name} needs {describe_bytes(needed)} of memory and {describe_bytes(free)} is free; "
            "only OME-Zarr, TIFF and uncompressed files can be read in parts, with -o NAME.ome.zarr or --region"
        )


@contextmanager
def failures_as_messages(name: str) -> Iterator[None]:
    """Decoders raise anything at all on a damaged file. Their text can identify a patient, so it is not shown."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (SuperResolutionError, MemoryError, PermissionError):
        raise
    except ModuleNotFoundError as error:
        raise missing_package(error, f"reading {name}") from error
    except Exception as error:
        code = errno.errorcode.get(getattr(error, "errno", None) or 0)
        if code == "ENOMEM" or re.search(_OUT_OF_MEMORY, str(error), re.IGNORECASE):
            raise MemoryError from error
        if code in _NOT_THE_FILES_FAULT or isinstance(error, ImportError):
            raise
        for sign, cause in _CAUSES.items():
            if re.search(sign, str(error)):
                raise SuperResolutionError(f"{name} {cause}") from error
        raise DamagedError(
            f"{name} cannot be read: it is cut short, damaged or not what its name says; copy or export it again"
        ) from error


def missing_package(error: ModuleNotFoundError, purpose: str) -> SuperResolutionError:
    package = (error.name or "").partition(".")[0].replace("_", "-")
    return SuperResolutionError(f"{purpose} needs a package that is not installed: pip install {package}")
