"""The folder beside the output in which a block-wise run builds it, and from which an interrupted run resumes."""

from __future__ import annotations

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import SuperResolutionError
from ..large.blocks import Block
from ..runtime import atomic
from ..runtime.progress import Progress
from ..runtime.records import read_record, write_record
from ..volume.grid import Grid
from ..volume.volume import Volume
from .destination import check_free_disk
from .finding import UNFINISHED_SUFFIX
from .lazy import uncompressed_frames
from .ome_zarr import CHUNK_EDGE, boxes, create_pyramid, level_count, open_level


class Workspace:
    def __init__(self, output: Path, job: str, block_edge: int, *, overwrite: bool) -> None:
        """Nothing is written yet."""
        self._output, self._job, self._block_edge = output.resolve(), f"{job} in blocks of {block_edge}", block_edge
        self.folder = self._output.with_name(output.name + UNFINISHED_SUFFIX)
        self._image, self._markers, self._record = (self.folder / name for name in ("image", "done", "job.json"))
        earlier = read_record(self._record)
        self._resumes = earlier == self._job and self._image.is_dir()
        if self.folder.exists() and earlier is None and any(self.folder.iterdir()):
            raise SuperResolutionError(
                f"{self.folder} is in the way of this output's working folder; move or delete it"
            )
        if earlier not in (None, self._job) and self.has_results and not overwrite:
            raise SuperResolutionError(
                f"{self.folder} holds an unfinished run with another input or other options; "
                "repeat that command to resume it, or start afresh with --overwrite"
            )

    @property
    def has_results(self) -> bool:
        return any(self._markers.glob("*"))

    def blocks(self, level: int) -> list[Block]:
        """Coarser levels go a chunk at a time, since each reads eight times its size."""
        edge = self._block_edge if level == 0 else math.gcd(self._block_edge, CHUNK_EDGE)
        parts = enumerate(boxes(open_level(self._image, level).shape, edge))
        return [Block(level, box, self._image, self._markers / f"{level}-{number}") for number, box in parts]

    def open(self, grid: Grid, dtype: np.dtype) -> int:
        """Start afresh unless this job was begun here before. Returns the number of levels."""
        chunk_edge = math.gcd(self._block_edge, CHUNK_EDGE)
        if not self._resumes:
            self.remove()
            with atomic.atomic_path(self.folder) as partial:
                (partial / self._markers.name).mkdir(parents=True)
                write_record(partial / self._record.name, self._job)
                create_pyramid(partial / self._image.name, grid, dtype, chunk_edge)
        return level_count(grid.shape, chunk_edge)

    def unwritten_share(self, grid: Grid) -> float:
        if not self._resumes:
            return 1.0
        done = (grid.cropped(block.box).voxel_count for block in self.blocks(0) if block.marker.exists())
        return 1 - sum(done) / grid.voxel_count

    def with_random_access(self, volume: Volume, progress: Progress) -> Volume:
        """A compressed input is unpacked here once, slice by slice; otherwise every block would decode it again."""
        if getattr(volume.voxels, "random_access", False):
            return volume
        path, dtype = self.folder / "input.raw", np.dtype(volume.voxels.dtype)
        depth, height, width = volume.grid.shape
        if not path.exists():
            check_free_disk(path, volume.grid.voxel_count * dtype.itemsize)
            with atomic.atomic_path(path) as partial, partial.open("wb") as file:
                for k in range(depth):
                    file.write(np.ascontiguousarray(volume.voxels[k : k + 1, 0:height, 0:width]).data)
                    progress(k / depth, "Unpacking")
        return replace(volume, voxels=uncompressed_frames(path, 0, (1, *volume.grid.shape), dtype, volume.name)[0])

    def publish(self) -> None:
        for stray in self._image.rglob("*.partial"):  # a chunk that a killed worker was writing
            stray.unlink()
        atomic.replace(self._image, self._output)
        self.remove()

    def remove(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)
