"""The folder beside the output in which a block-wise run builds it, and from which an interrupted run resumes."""

from __future__ import annotations

import math
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import SuperResolutionError
from ...runtime import atomic
from ...runtime.locks import claimed
from ...runtime.progress import Progress
from ...runtime.records import Fingerprint, read_record, write_record
from ...volume.grid import Grid
from ...volume.intensity import IntensityScale
from ...volume.volume import Volume
from ..destination import check_free_disk
from ..finding import UNFINISHED_SUFFIX
from ..lazy import uncompressed_frames
from .blocks import Block
from .ome import CHUNK_EDGE, boxes, create_pyramid, level_count, open_level, pyramid_holds

_IN_BLOCKS = " in blocks of "


class Workspace:
    """It holds the output's lock until it is closed. Use it in a `with` statement."""

    def __init__(
        self, output: Path, job: str, block_edge: int, *, overwrite: bool, uncertainty: Path | None = None
    ) -> None:
        """Nothing is written yet. `uncertainty` is a second output, whose blocks share the first one's markers."""
        self._output, self._block_edge, self._overwrite = output.resolve(), block_edge, overwrite
        self._job = job if isinstance(job, Fingerprint) else Fingerprint(job)
        self.folder = self._output.with_name(output.name + UNFINISHED_SUFFIX)
        self._image, self._markers, self._record = (self.folder / name for name in ("image", "done", "job.json"))
        self._outputs = {self._image: self._output}
        self._outputs |= {self.folder / "uncertainty": uncertainty.resolve()} if uncertainty else {}
        self.notes: list[str] = []
        """Sentences for the user, complete after `open`."""
        self._is_from_0_1_0 = self._is_in_format_1 = False
        with ExitStack() as stack:
            stack.enter_context(claimed(output))
            self._is_same_job, self._resumes = self._earlier_run()
            self._lock: ExitStack | None = stack.pop_all()

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _earlier_run(self) -> tuple[bool, bool]:
        """Whether this job was begun here, and whether its blocks can be kept."""
        if (earlier := read_record(self._record)) is None:
            if self.folder.exists() and any(self.folder.iterdir()):
                raise SuperResolutionError(
                    f"{self.folder} is in the way of this output's working folder; move or delete it"
                )
            return False, False
        job, _, edge = earlier.job.rpartition(_IN_BLOCKS)
        if edge != str(self._block_edge) or not self._job.is_in(replace(earlier, job=job)):
            self._refuse_to_lose_results()
            return False, False
        self._is_in_format_1 = earlier.algorithm is None
        self._is_from_0_1_0 = self._is_in_format_1 and _has_fixed_scale(self._job.weights)
        same_algorithm = earlier.algorithm == self._job.algorithm or self._is_from_0_1_0
        return True, same_algorithm and all(folder.is_dir() for folder in (*self._outputs, self._markers))

    def _refuse_to_lose_results(self) -> None:
        if self.has_results and not self._overwrite:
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
        return [Block(level, box, (*self._outputs,), self._markers / f"{level}-{number}") for number, box in parts]

    def open(self, grid: Grid, source: Volume) -> int:
        """For a result on `grid`. Start afresh unless this job was begun here before. Returns the number of levels."""
        dtype, chunk_edge = np.dtype(source.voxels.dtype), math.gcd(self._block_edge, CHUNK_EDGE)
        # Another version may have given the same job another grid. Only a record of format 1 cannot vouch for the job.
        if (
            (self._resumes or self._is_in_format_1)
            and self._image.is_dir()
            and not pyramid_holds(self._image, grid, dtype)
        ):
            self._refuse_to_lose_results()
            self._is_same_job = self._resumes = False
        if self._resumes and self._is_from_0_1_0:
            self._resumes = self._bring_up_to_date(source, level_count(grid.shape, chunk_edge))
        if not self._resumes:
            if self._is_same_job and self.has_results and self._image.is_dir():
                self.notes.append("The unfinished run was begun by another version, so its blocks were computed again.")
            self._clear()
            with atomic.atomic_path(self.folder) as partial:
                (partial / self._markers.name).mkdir(parents=True)
                self._write_record(partial / self._record.name)
                for image in self._outputs:
                    create_pyramid(partial / image.name, grid, dtype if image == self._image else "f4", chunk_edge)
        return level_count(grid.shape, chunk_edge)

    def _bring_up_to_date(self, source: Volume, levels: int) -> bool:
        """Whether a fixed-scale network's blocks from release 0.1.0 could be made what this release computes.

        That release filled in missing values, and let the result of a scan without negative values have some.
        """
        planes = (source.acquired[k : k + 1, :, :] for k in range(source.acquired.shape[0]))
        if np.dtype(source.voxels.dtype).kind == "f" and not all(np.isfinite(plane).all() for plane in planes):
            return False
        if (scale := IntensityScale.measure(source)).lowest >= 0:
            for block in (block for level in range(1, levels) for block in self.blocks(level)):
                block.marker.unlink(missing_ok=True)
            finest = open_level(self._image, 0)
            for box in (block.box for block in self.blocks(0) if block.marker.exists()):
                voxels = finest[box]
                finest[box] = np.where(voxels == scale.padding, voxels, voxels.clip(0))
        self._write_record(self._record)
        return True

    def _write_record(self, path: Path) -> None:
        write_record(path, f"{self._job}{_IN_BLOCKS}{self._block_edge}", self._job.algorithm)

    def unwritten_share(self, grid: Grid) -> float:
        if not (self._resumes and open_level(self._image, 0).shape == grid.shape):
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
        for stray in [file for image in self._outputs for file in image.rglob("*.partial")]:
            stray.unlink()  # a chunk that a killed worker was writing
        for image, output in self._outputs.items():
            atomic.replace(image, output)
        self.remove()

    def remove(self) -> None:
        """Delete the working folder and give up the lock. After that, the folder may be another command's."""
        if self._lock:
            self._clear()
        self.close()

    def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def _clear(self) -> None:
        """The markers go first and the record last, so what a kill leaves is neither trusted nor in the way."""
        for folder in (self._markers, *self._outputs, self.folder):
            if folder.exists():
                shutil.rmtree(folder)


def _has_fixed_scale(weights: str | None) -> bool:
    """Such a network's result is its own, whereas what is done around the others changes between releases."""
    if weights is None:
        return False
    from ...networks.loading import load_model
    from ...networks.weights import any_config_of

    return not any_config_of(load_model(weights)).any_ratio
