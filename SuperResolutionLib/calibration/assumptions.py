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
_UNKNOWN = Profile(gaussian=0.09, box=0.16)
"""Sharpening a scan that was truncated in k-space, and not blurred, costs more than leaving a blurred one soft."""
_SLICED_IF_UNKNOWN = (2.0, 2.5)
"""Slice spacing over pixel size: up to the first, a scan without a header may be a 3D MRI, and from the second not."""
_SLICED = (1.3, ANISOTROPY)
"""The same, over which a CT's slices come to be means of thinner ones."""
_PLAUSIBLE_RELATIVE_THICKNESSES = (0.05, 2.6)
"""Thickness over spacing: from lung CT with wide gaps to overlapping reconstructions. A slab's thickness is more."""
_BLURRED_MODALITIES = ("CT", "PT", "PET", "NM")


@dataclass(frozen=True, eq=False)
class Assumption:
    acquisition: Acquisition
    slice_axis: int
    profile_source: ProfileSource
    thickness_source: ProfileSource
    reason: str
    """For the profile's shape; it completes 'assumed ..., '."""
    notes: list[str]

    @property
    def is_sliced(self) -> bool:
        return _anisotropy(self.acquisition.grid, self.slice_axis) >= ANISOTROPY - 1e-6

    def within_band(self, band: tuple[float, ...]) -> Assumption:
        """A 3D MRI's slices are thicker than their spacing only as far as they were interpolated."""
        profiles = [*self.acquisition.profiles]
        across = profiles[self.slice_axis]
        if self.thickness_source != "header" or across.sinc < 0.99:
            return self
        profiles[self.slice_axis] = replace(
            across, relative_thickness=min(across.relative_thickness, 1 / band[self.slice_axis])
        )
        return replace(self, acquisition=replace(self.acquisition, profiles=tuple(profiles)))

    def checked_against(self, voxels: Any) -> Assumption:
        """Without the part of the profile that the scan's own normalised voxels rule out."""
        axis, profiles = self.slice_axis, list(self.acquisition.profiles)
        if self.profile_source == "user" or (self.profile_source == "header" and profiles[axis].sinc > 0.99):
            return self
        findings, sliced = [], float(np.interp(_anisotropy(self.acquisition.grid, axis), _SLICED, (0, 1)))
        if (across := profiles[axis]).gaussian and sliced:
            moved = (
                lack_of_tails(voxels, axis, across.relative_thickness) * sliced * (1 - across.sinc) * across.gaussian
            )
            profiles[axis] = replace(across, gaussian=across.gaussian - moved, box=across.box + moved)
            findings += ["its edges are steep"] * bool(moved)
        if across.sinc > 1e-6:
            lacks = np.zeros(3)
            if sliced < 1:
                lacks += (1 - sliced) * lack_of_ringing(voxels, range(3))
            if sliced:
                lacks += sliced * np.where(
                    np.arange(3) == axis, *(lack_of_ringing(voxels, axes) for axes in ([axis], {0, 1, 2} - {axis}))
                )
            profiles = [
                replace(each, box=each.box + lack * each.sinc)
                for each, lack in zip(profiles, lacks.tolist(), strict=True)
            ]
            findings += ["its edges do not ring"] * bool(lacks.any())
        acquisition = replace(self.acquisition, profiles=tuple(profiles))
        return replace(self, acquisition=acquisition, reason=" and ".join([self.reason, *findings]))


def assume(
    grid: Grid, header: Header, profile: str, thickness: float | None, name: str, slices: AcquiredSlices | None = None
) -> Assumption:
    """`profile` and `thickness` are the user's, or 'auto' and None."""
    axis = 0 if slices else grid.thick_axis if header.slice_axis is None else header.slice_axis
    across, within, source, reason = _shapes(_anisotropy(grid, axis), header, profile)
    positions = slices.positions if slices else np.arange(2)
    gaps = np.gradient(positions) * grid.spacing[axis]
    stated = slices.thicknesses if slices and slices.thicknesses is not None else header.thickness
    notes: list[str] = []
    thickness_source: ProfileSource = "user" if thickness else "default"
    widths = np.full(len(gaps), thickness) if thickness else np.minimum(gaps, np.median(gaps))
    if not thickness and stated is not None and header.derivation != "projection":
        if _PLAUSIBLE_RELATIVE_THICKNESSES[0] <= np.median(stated / gaps) <= _PLAUSIBLE_RELATIVE_THICKNESSES[1]:
            widths, thickness_source = np.broadcast_to(stated, len(gaps)), "header"
        else:
            notes.append(
                f"The {header.source} of {name} states slices {np.median(stated):.3g} mm thick and "
                f"{np.median(gaps):.3g} mm apart. That is not plausible, so they are taken to be as thick as they are "
                "apart; give the thickness to overrule this."
            )
    relative_thicknesses = widths / grid.spacing[axis]
    profiles = tuple(
        replace(across, relative_thickness=float(np.median(relative_thicknesses))) if a == axis else within
        for a in range(3)
    )
    uneven = UnevenSlices(axis, np.asarray(positions, float), relative_thicknesses) if slices else None
    return Assumption(Acquisition(grid, profiles, uneven), axis, source, thickness_source, reason, notes)


def _anisotropy(grid: Grid, slice_axis: int) -> float:
    return float(grid.spacing[slice_axis] / np.delete(grid.spacing, slice_axis).max())


def _shapes(anisotropy: float, header: Header, named: str) -> tuple[Profile, Profile, ProfileSource, str]:
    """The profile across the slices and the one within them, their source, and the reason."""
    if named != "auto":
        return Profile.named(named), Profile.named(named), "user", "as asked"
    since, sliced = f"since the {header.source} says", np.interp(anisotropy, _SLICED, (0, 1))
    if header.derivation == "projection":  # the extreme of a slab is no mean, so there is no blur to undo
        return Profile(), Profile(), "header", f"{since} that the slices are projections"
    if header.acquisition_type == "3D" and header.modality in ("MR", ""):
        if header.derivation:
            return Profile().towards(_SLICES, sliced), Profile(), "header", f"{since} a reformat of 3D MRI"
        return Profile(), Profile(), "header", f"{since} 3D MRI"
    if header.acquisition_type == "2D" and header.modality in ("MR", ""):
        return _SLICES, Profile(), "header", f"{since} 2D MRI"
    if header.modality in _BLURRED_MODALITIES:
        gaussian = Profile.named("gaussian")
        return gaussian.towards(_SLICES, sliced), gaussian, "header", f"{since} {header.modality}"
    sliced = np.interp(anisotropy + 1e-5, _SLICED_IF_UNKNOWN, (0, 1))
    reason = "since the scan has thick slices" if sliced > 0.5 else "since nothing says how the scan was made"
    return _UNKNOWN.towards(_SLICES, sliced), _UNKNOWN, "default", reason


def describe_profile(acquisition: Acquisition, axis: int, reason: str, thickness_source: ProfileSource) -> str:
    """A sentence for the user on the blur along the slice axis."""
    widths = acquisition.relative_thicknesses(axis) * acquisition.grid.spacing[axis]
    thin, thick = f"{widths.min():.3g}", f"{widths.max():.3g}"
    origin = {"user": "as asked", "header": "as stated", "estimated": "as measured", "default": "their spacing"}
    return (
        f"Assumed {acquisition.profiles[axis].shape_name}, {reason}, and slices "
        f"{thin if thin == thick else f'{thin} to {thick}'} mm thick, {origin[thickness_source]}."
    )
