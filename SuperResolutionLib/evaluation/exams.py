"""What the methods are given for a fine volume, simulated from it or really acquired, and what they are scored on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SuperResolutionError
from ..volume.grid import Grid, as_box, whole_box
from ..volume.header import Header
from ..volume.intensity import IntensityScale
from ..volume.volume import Volume
from ..volume.warp import depth_within
from .degradation import Degradation, band_limited
from .movement import displaced
from .visibility import ct_windows

_BORDER_DEVIATIONS = 3
"""Motion carries anatomy across the volume's faces, so a border of this many of its deviations is not scored."""


@dataclass(frozen=True, eq=False)
class Exam:
    """All its volumes are float32 in the fine volume's units, without padding or missing values."""

    truth: Volume
    scans: Sequence[Volume]
    still: Sequence[Volume]
    """The scans as they would be had nothing moved. Interpolation gets these, so it is not blamed for motion."""
    guides: Sequence[Volume] = ()
    scored: np.ndarray | None = None
    """The truth's voxels that count, if not all do."""
    thicknesses: tuple[float, ...] = ()
    """The thicknesses of each scan's slices in mm, if they were simulated."""


@dataclass(frozen=True)
class Simulation:
    series: Sequence[Degradation]
    guides: Sequence[Degradation | None] = ()
    """How each guide is scanned. One without an entry, or with None, stays as fine as it is."""
    header: bool = False
    """Whether each scan states what a scanner's DICOM would."""
    misalignment: float = 0.0
    """The misalignment of later series and of guides, as wholes.

    That is the standard deviation, in mm along and in degrees about each axis.
    """
    deformation: float = 0.0
    """The deformation of later series: the standard deviation of a smooth displacement, in mm along each axis."""

    def __post_init__(self) -> None:
        if not all(0 <= amount < math.inf for amount in (self.misalignment, self.deformation)):
            raise SuperResolutionError("misalignment and deformation must be 0 or more")
        if self.deformation and len(self.series) == 1:
            raise SuperResolutionError("deformation is between series; give --scale or --spacing once for each")

    def exam(self, fine: Volume, guides: Sequence[Volume] = ()) -> Exam:
        """`guides` are other fine contrasts that lie where `fine` does."""
        if self.misalignment and len(self.series) == 1 and not guides:
            raise SuperResolutionError("misalignment is between scans; give several series, or a guide")
        first = self.series[0]
        truth = _clean(first.restorable_part(fine))
        random = np.random.default_rng([first.seed, 1])
        scans, still = [], []
        for number, scanner in enumerate(self.series):
            scanner, name = replace(scanner, seed=scanner.seed + number), f"series {number + 1}"
            moved = _moved(truth, self.misalignment, self.deformation, random) if number else truth
            scans.append(self._scan(scanner, moved, name))
            has_moved = moved is not truth or scanner.slice_motion
            still.append(self._scan(replace(scanner, slice_motion=0), truth, name) if has_moved else scans[-1])
        lent = []
        for number, guide in enumerate(guides):
            moved = _moved(_clean(guide), self.misalignment, 0, random)
            if number < len(self.guides) and (own := self.guides[number]):
                own = replace(own, seed=own.seed + len(scans) + number)
                moved = self._scan(own, own.restorable_part(moved), guide.name)
            lent.append(moved)
        motion = max(first.slice_motion, self.deformation, self.misalignment * (len(scans) > 1))
        if len(scans) == 1:  # no method is asked for the detail within the slices that zero-filling leaves out
            truth = replace(truth, voxels=band_limited(truth.voxels, _band_left(first, scans[0].grid, truth.grid)))
        thicknesses = tuple(each.thickness_on(scan.grid) for each, scan in zip(self.series, scans, strict=True))
        return Exam(truth, scans, still, lent, _within_border(truth.grid, _BORDER_DEVIATIONS * motion), thicknesses)

    def _scan(self, scanner: Degradation, fine: Volume, name: str) -> Volume:
        scan = replace(scanner.scan(fine), name=name)
        if not self.header:
            return scan
        is_ct = bool(ct_windows(IntensityScale.measure(fine), fine.header)) and scanner.profile != "sinc"
        modality = fine.header.modality or ("CT" if is_ct else "MR")
        k, j, i = scanner.band_on(scan.grid).tolist()
        header = Header(
            "simulated header",
            modality,
            "" if modality != "MR" else "3D" if scanner.profile == "sinc" else "2D",
            scanner.thickness_on(scan.grid),
            slice_axis=scan.grid.thick_axis,
            sampled_band=(k, j, i) if modality == "MR" else None,
        )
        return replace(scan, header=header)

    def __str__(self) -> str:
        parts = ["; ".join(map(str, self.series))]
        parts += [f"Guide {number}: {each}" for number, each in enumerate(self.guides, 1) if each]
        parts += [f"Later scans lie off by {self.misalignment:g} mm and degrees"] if self.misalignment else []
        parts += [f"Later series are deformed by {self.deformation:g} mm"] if self.deformation else []
        return ". ".join([*parts, f"The scans have {'a' if self.header else 'no'} header"])


def real_exam(fine: Volume, scans: Sequence[Volume], guides: Sequence[Volume] = ()) -> Exam:
    """The first scan lies where `fine` does, and has its units."""
    fine = fine.cropped(fine.grid.box_around(scans[0].grid.corners_lps()) or whole_box(fine.grid.shape))
    scored = (depth_within(fine.grid, scans[0].grid) >= 0) & ~IntensityScale.measure(fine).is_blank(fine.voxels)
    scans = list(map(_clean, scans))
    return Exam(_clean(fine), scans, scans[:1], guides, scored)


def _clean(volume: Volume) -> Volume:
    """Padding and missing values are no anatomy, so no method is given them or scored on them."""
    intensity, voxels = IntensityScale.measure(volume), np.asarray(volume.voxels[whole_box(volume.grid.shape)])
    if intensity.lowest == intensity.highest:
        raise SuperResolutionError(f"all the voxels of {volume.name} have one value")
    return replace(volume, voxels=intensity.restore(intensity.normalise(voxels), np.float32))


def _moved(fine: Volume, rigid: float, bend: float, random: np.random.Generator) -> Volume:
    return replace(fine, voxels=displaced(fine.voxels, fine.grid, rigid, bend, random)) if rigid or bend else fine


def _band_left(scanner: Degradation, coarse: Grid, fine: Grid) -> np.ndarray:
    """What is left of the fine grid's band, along the zero-filled axes that are not enlarged."""
    return np.where(coarse.spacing > 1.001 * fine.spacing, 1, scanner.band_on(coarse))


def _within_border(grid: Grid, millimetres: float) -> np.ndarray | None:
    if not millimetres:
        return None
    inside, border = np.zeros(grid.shape, bool), np.ceil(millimetres / grid.spacing)
    inside[as_box(border, np.maximum(grid.shape - border, 0))] = True
    return inside
