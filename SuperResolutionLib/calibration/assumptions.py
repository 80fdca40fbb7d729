"""Which slice profile to assume: the user's, else what the header implies, else the one that risks least."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..physics.acquisition import Acquisition, UnevenSlices
from ..physics.profile import Profile
from ..physics.scan import ProfileSource
from ..volume.grid import ANISOTROPY, Grid
from ..volume.header import Header
from ..volume.slices import AcquiredSlices
from .steps import lack_of_ringing, lack_of_tails

_SLICES = Profile(gaussian=0.55, box=0.45)
"""No header tells a Gaussian from a box, and this loses little on either."""
_UNKNOWN = Profile(gaussian=0.12, box=0.21)
"""Sharpening a scan that was truncated in k-space, and not blurred, costs more than leaving a blurred one soft."""
_SURELY_SLICED = 2.4
"""Slice spacing over pixel size. Below it, a scan without a header may be a 3D MRI."""
_PLAUSIBLE_FILLS = (0.05, 2.6)
"""Thickness over spacing: from lung CT with wide gaps to overlapping reconstructions. A slab's thickness is more."""
_BLURRED_MODALITIES = ("CT", "PT", "PET", "NM")


@dataclass(frozen=True, eq=False)
class Assumption:
    acquisition: Acquisition
    profile_source: ProfileSource
    thickness_source: ProfileSource
    reason: str
    """For the profile's shape; it completes 'assumed ..., '."""
    notes: list[str]

    @property
    def is_sliced(self) -> bool:
        spacing = np.sort(self.acquisition.grid.spacing)
        return bool(spacing[2] >= (ANISOTROPY - 1e-6) * spacing[1])

    def checked_against(self, voxels: Any, axis: int) -> Assumption:
        """Without the part of the profile that the scan's own normalised voxels rule out."""
        profiles, across = list(self.acquisition.profiles), self.acquisition.profiles[axis]
        if self.profile_source == "user" or across.sinc > 0.99:
            return self
        if across.sinc > 0.01:
            share, finding = 0.0, "its edges do not ring"
            for axes in ([axis], [a for a in range(3) if a != axis]) if self.is_sliced else ([0, 1, 2],):
                lack = lack_of_ringing(voxels, axes)
                share = max(share, lack)
                for each in axes:
                    profiles[each] = replace(profiles[each], box=across.box + lack * across.sinc)
        else:
            share, finding = lack_of_tails(voxels, axis, across.fill) * self.is_sliced, "its edges are steep"
            moved = share * across.gaussian
            profiles[axis] = replace(across, gaussian=across.gaussian - moved, box=across.box + moved)
        acquisition = replace(self.acquisition, profiles=tuple(profiles))
        return replace(self, acquisition=acquisition, reason=f"{self.reason} and {finding}") if share else self


def assume(
    grid: Grid, header: Header, profile: str, thickness: float | None, name: str, slices: AcquiredSlices | None = None
) -> Assumption:
    """`profile` and `thickness` are the user's, or 'auto' and None."""
    axis = 0 if slices else grid.thick_axis
    across, within, source, reason = _shapes(grid, header, profile)
    positions = slices.positions if slices else np.arange(2)
    gaps = np.gradient(positions) * grid.spacing[axis]
    stated = slices.thicknesses if slices and slices.thicknesses is not None else header.thickness
    notes: list[str] = []
    thickness_source: ProfileSource = "user" if thickness else "default"
    widths = np.full(len(gaps), thickness) if thickness else np.minimum(gaps, np.median(gaps))
    if not thickness and stated is not None and axis == grid.thick_axis:
        if _PLAUSIBLE_FILLS[0] <= np.median(stated / gaps) <= _PLAUSIBLE_FILLS[1]:
            widths, thickness_source = np.broadcast_to(stated, len(gaps)), "header"
        else:
            notes.append(
                f"The {header.source} of {name} states slices {np.median(stated):.3g} mm thick and "
                f"{np.median(gaps):.3g} mm apart. That is not plausible, so they are taken to be as thick as they are "
                "apart; give the thickness to overrule this."
            )
    fills = widths / grid.spacing[axis]
    profiles = tuple(replace(across, fill=float(np.median(fills))) if a == axis else within for a in range(3))
    uneven = UnevenSlices(axis, np.asarray(positions, float), fills) if slices else None
    return Assumption(Acquisition(grid, profiles, uneven), source, thickness_source, reason, notes)


def _shapes(grid: Grid, header: Header, named: str) -> tuple[Profile, Profile, ProfileSource, str]:
    """The profile across the slices and the one within them, their source, and the reason."""
    if named != "auto":
        return Profile.named(named), Profile.named(named), "user", "as asked"
    spacing = np.sort(grid.spacing)
    anisotropy = spacing[2] / spacing[1] + 1e-6
    if header.acquisition_type == "3D" and header.modality in ("MR", ""):
        return Profile(), Profile(), "header", f"since the {header.source} says 3D MRI"
    if header.acquisition_type == "2D" and header.modality in ("MR", ""):
        return _SLICES, Profile(), "header", f"since the {header.source} says 2D MRI"
    if header.modality in _BLURRED_MODALITIES:
        gaussian, reason = Profile.named("gaussian"), f"since the {header.source} says {header.modality}"
        return _SLICES if anisotropy >= ANISOTROPY else gaussian, gaussian, "header", reason
    if anisotropy >= _SURELY_SLICED:
        return _SLICES, _UNKNOWN, "default", "since the scan has thick slices"
    return _UNKNOWN, _UNKNOWN, "default", "since nothing says how the scan was made"


def describe_profile(acquisition: Acquisition, axis: int, reason: str, thickness_source: ProfileSource) -> str:
    """A sentence for the user on the blur along the slice axis."""
    widths = acquisition.fills(axis) * acquisition.grid.spacing[axis]
    thin, thick = f"{widths.min():.3g}", f"{widths.max():.3g}"
    origin = {"user": "as asked", "header": "as stated", "estimated": "as measured", "default": "their spacing"}
    return (
        f"Assumed {acquisition.profiles[axis].shape_name}, {reason}, and slices "
        f"{thin if thin == thick else f'{thin} to {thick}'} mm thick, {origin[thickness_source]}."
    )
