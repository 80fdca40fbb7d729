"""What a file holds, and the choices that settle an ambiguous one."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..errors import SuperResolutionError, TooLargeError
from ..plan import MAX_AXIS_VOXELS
from ..volume.grid import Grid, whole_box
from ..volume.header import Header
from ..volume.volume import Volume
from .gradients import Gradients
from .units import millimetres_per, seconds_per

MAX_FRAMES = 10_000
SCANNER_SPACE = 1
"""NIfTI's code for it."""
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)  # ITU-R BT.709
_Choice = TypeVar("_Choice")


class MissingSpacingError(SuperResolutionError):
    """The file does not say how large its voxels are."""


@dataclass(frozen=True, eq=False)
class Form:
    """One of the two places that a NIfTI file gives a scan."""

    kind: str
    """'sform' or 'qform'."""
    code: int
    """Which space that is, such as 1 for the scanner's and 4 for MNI's."""
    lps_to_ras: np.ndarray
    """4 x 4: from the space of the scan's grid to that one, so it holds for any grid made from the scan's."""


@dataclass(frozen=True)
class FrameAxis:
    """What tells the frames of a 4D series apart, as the index of a sequence does in Slicer."""

    name: str
    unit: str
    values: tuple[str, ...]

    @classmethod
    def of(cls, name: str, unit: str, numbers: ArrayLike) -> FrameAxis:
        return cls(name, unit, tuple(f"{number:.9g}" for number in np.ravel(numbers)))

    @property
    def numbers(self) -> np.ndarray | None:
        try:
            return np.array(self.values, np.float64)
        except ValueError:
            return None

    @property
    def step(self) -> float:
        """The mean step in seconds; 1 if the values are not rising times."""
        numbers, seconds = self.numbers, seconds_per(self.unit or "s")
        if numbers is None or seconds is None or not 0 < numbers[-1] - numbers[0] < np.inf:
            return 1.0
        return float(numbers[-1] - numbers[0]) / (len(numbers) - 1) * seconds


@dataclass(frozen=True, eq=False)
class Source:
    """One scan: a volume, or the frames of a 4D series on one grid. The voxels may still be on disk."""

    frames: tuple[Volume, ...]
    frame_step: float | None = None
    """Seconds between frames (1 if the file does not say); None for a 3D file."""
    dicom: Any = None
    """A pydicom header of the source, from which a derived series takes its patient and study."""
    notes: tuple[str, ...] = ()
    frame_axis: FrameAxis | None = None
    forms: tuple[Form, ...] = ()
    dicom_slices: Sequence[Sequence[Any]] = ()
    """[frame][slice], in order along k: each has its own echo time, b-value and timing to hand on."""
    nrrd_lines: tuple[str, ...] = ()
    """Header lines about the frames, such as diffusion gradients, for a NRRD made from a NRRD."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """How the scan was acquired, in BIDS's terms and units, from its sidecars or from DICOM. Not yet anonymous."""
    gradients: Gradients | None = None
    dicom_merged: Sequence[Any] = ()
    """A pydicom header of each further series that a result was merged from."""
    identity: uuid.UUID = field(default_factory=uuid.uuid4)
    """Without a DICOM source, it gives all the series that are made from this scan one new patient, study and space."""
    is_uncertainty: bool = False
    """Whether the values are a result's expected error, which no viewer may show as the scan."""

    @classmethod
    def of(cls, frames: Sequence[Any], grid: Grid, name: str, header: Header | None = None, **rest: Any) -> Source:
        return cls(tuple(Volume(voxels, grid, name, header or Header()) for voxels in frames), **rest)

    @property
    def grid(self) -> Grid:
        return self.frames[0].grid

    @property
    def name(self) -> str:
        return self.frames[0].name

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.frames[0].voxels.dtype)

    @property
    def random_access(self) -> bool:
        """Whether a part can be read without decoding the rest."""
        return bool(getattr(self.frames[0].voxels, "random_access", False))

    def as_uncertainty(self, deviations: Sequence[Volume]) -> Source:
        """The uncertainty of this result, placed and timed as it is."""
        frames = tuple(replace(each, header=replace(self.frames[0].header, is_phase=False)) for each in deviations)
        return replace(self, frames=frames, nrrd_lines=(), gradients=None, is_uncertainty=True)

    def in_memory(self) -> Source:
        return replace(self, frames=tuple(frame.in_memory() for frame in self.frames))

    def stacked(self) -> np.ndarray:
        """[frame, k, j, i]. A single frame in memory is not copied."""
        frames = [np.asarray(frame.voxels[whole_box(self.grid.shape)]) for frame in self.frames]
        return frames[0][None] if len(frames) == 1 else np.stack(frames)


@dataclass(frozen=True)
class Reading:
    """The user's choices for one input."""

    name: str
    spacing_ijk: tuple[float, ...] | None = None
    series: str | None = None
    channel: str | None = None
    """'grey', or a channel's number from 0."""

    @classmethod
    def of(cls, name: str, input_spacing: ArrayLike | None, series: object, channel: object) -> Reading:
        """From the options as users give them."""
        spacing = np.ravel(() if input_spacing is None else input_spacing).astype(float)
        if spacing.size not in (0, 1, 3) or not (np.isfinite(spacing) & (spacing > 0)).all():
            raise SuperResolutionError("the input spacing takes one positive number of millimetres, or three (I,J,K)")
        return cls(
            name,
            tuple(np.broadcast_to(spacing, 3).tolist()) if spacing.size else None,
            None if series is None else str(series),
            None if channel is None else str(channel),
        )

    def check_size(self, shape: Sequence[int], frame_count: int = 1) -> None:
        """Refuse what a header declares, before anything is allocated for it."""
        if len(shape) < 3:
            raise SuperResolutionError(f"{self.name} is a single 2D image; give a volume, or the folder of its slices")
        if min(*shape, frame_count) < 1:
            raise SuperResolutionError(f"{self.name} is damaged: its header declares no voxels")
        if max(shape) > MAX_AXIS_VOXELS or frame_count > MAX_FRAMES:
            raise TooLargeError(
                f"{self.name} declares {' x '.join(map(str, shape[::-1]))} voxels in {frame_count} frame(s); "
                f"the limits are {MAX_AXIS_VOXELS} voxels an axis and {MAX_FRAMES} frames"
            )

    def grid(self, shape: Sequence[int], ijk_to_lps: np.ndarray | None) -> Grid:
        """The grid that the file states, if it states one, at the user's spacing, if one is given."""
        if ijk_to_lps is None and self.spacing_ijk is None:
            raise MissingSpacingError(
                f"{self.name} does not state its voxel size; give it in millimetres with --input-spacing MM or I,J,K"
            )
        matrix = np.eye(4) if ijk_to_lps is None else np.array(ijk_to_lps, np.float64)
        if self.spacing_ijk is not None:
            matrix[:3, :3] *= np.divide(self.spacing_ijk, np.linalg.norm(matrix[:3, :3], axis=0))
        try:
            return Grid.from_ijk(shape[::-1], matrix)
        except SuperResolutionError as error:
            raise SuperResolutionError(f"{self.name}: {error}") from None

    def grid_as_in_slicer(self, shape: Sequence[int], ijk_to_lps: np.ndarray | None) -> tuple[Grid, tuple[str, ...]]:
        """The grid and notes, for formats whose voxels Slicer takes for 1 mm if their size is not stated."""
        if ijk_to_lps is not None or self.spacing_ijk is not None:
            return self.grid(shape, ijk_to_lps), ()
        return self.grid(shape, np.eye(4)), (unstated_spacing(self.name),)

    def millimetres_per(self, unit: str) -> float:
        """For formats in which no unit means millimetres, and so an unknown one must not."""
        factor = millimetres_per(unit if unit.strip(" ?") else "mm")
        if factor is None and self.spacing_ijk is None:
            raise MissingSpacingError(
                f"{self.name} gives its voxel size in {unit!r}; give it in millimetres with --input-spacing MM or I,J,K"
            )
        return factor or 1.0

    def voxel_type(self, stored: DTypeLike, channel_count: int = 1) -> np.dtype:
        """The type of the voxels that `one_channel` gives. Refuses several channels unless the user chose."""
        stored = np.dtype(np.uint8 if np.dtype(stored) == bool else stored).newbyteorder("=")
        if channel_count == 1:
            return stored
        choices = [*(["grey"] if channel_count in (3, 4) else []), *map(str, range(channel_count))]
        if self.channel not in choices:
            raise SuperResolutionError(
                f"{self.name} is a colour or multi-channel image, with {channel_count} values a voxel; choose one with "
                f"--channel 0 to {channel_count - 1}" + (", or --channel grey" if "grey" in choices else "")
            )
        return np.dtype(np.float32) if self.channel == "grey" else stored

    def one_channel(self, values: np.ndarray) -> np.ndarray:
        """From [..., channel] to [...]."""
        if values.shape[-1] == 1:
            return values[..., 0]
        return values[..., :3] @ _LUMINANCE if self.channel == "grey" else values[..., int(self.channel or 0)]

    def one_series(self, found: Mapping[str, tuple[str, _Choice]]) -> _Choice:
        """The only series, or the chosen one, of {label: (description, series)}."""
        if self.series is None and len(found) == 1:
            return next(iter(found.values()))[1]
        if self.series is not None and self.series in found:
            return found[self.series][1]
        listing = "; ".join(f"{label} ({description})" for label, (description, _) in found.items())
        cause = f"holds {len(found)} series" if self.series is None else f"has no series {self.series}"
        raise SuperResolutionError(f"{self.name} {cause}; choose with --series from: {listing}")


def unstated_spacing(name: str) -> str:
    return f"{name} does not state its voxel size, so 1 mm is assumed; --input-spacing gives the true one."
