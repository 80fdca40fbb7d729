"""DICOM out: a derived series of single-frame images."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.valuerep import format_number_as_ds

from ...errors import SuperResolutionError
from ...volume.grid import Grid
from ..source import Source
from .attributes import image_attributes, series_attributes
from .conformance import PET
from .fields import stand_in_headers
from .pet import becquerels_per_value
from .slices import Slice


def write_dicom(source: Source, folder: Path, modality: str | None = None) -> None:
    grid, voxels = source.grid, source.stacked()
    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):  # pydicom quotes copied values that break its rules
        frames = _source_slices(source, modality)
        original = frames[0][0].header if source.dicom is None else source.dicom
        series = series_attributes(original, source.dicom_merged)
        if source.frames[0].header.is_phase:
            series.ImageType.append("P")
        factor = becquerels_per_value(source.fields) if source.dicom is None and series.SOPClassUID == PET else None
        if factor not in (None, 1):
            voxels = voxels * np.float32(factor)  # DICOM has no other unit of activity
        if source.is_uncertainty:
            _describe_uncertainty(series, voxels)
        _describe_pixels(series, voxels, original)
        normal = _describe_plane(series, grid)
        for number, (frame, k, dataset) in enumerate(_images(source, frames, series), 1):
            position = grid.to_lps([k, 0, 0])
            dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(None), number
            dataset.ImagePositionPatient = _decimals(position)
            dataset.SliceLocation = _decimals([position @ normal])[0]
            if series.SOPClassUID == PET:
                dataset.NumberOfSlices, dataset.ImageIndex = grid.shape[0], number
            dataset.add_new("PixelData", "OW", _stored(voxels[frame, k], series).tobytes())
            save_dataset(dataset, folder / f"superres-{number:06d}.dcm")


def save_dataset(dataset: Any, path: Path, transfer_syntax: str = uid.ExplicitVRLittleEndian) -> None:
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    if pydicom.__version__.startswith("2."):  # Slicer 5.10
        dataset.is_little_endian, dataset.is_implicit_VR = True, False
        pydicom.dcmwrite(path, dataset, write_like_original=False)
    else:
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)


def _source_slices(source: Source, modality: str | None) -> Sequence[Sequence[Slice]]:
    """[frame][slice]"""
    if len(source.dicom_slices) == len(source.frames):
        return source.dicom_slices
    headers = stand_in_headers(source, modality) if source.dicom is None else [source.dicom] * len(source.frames)
    return [[Slice(None, 0, header)] for header in headers]


def _images(source: Source, frames: Sequence[Sequence[Slice]], series: Any) -> Iterator[tuple[int, int, Any]]:
    """Each image's frame, k and attributes, which are those of the nearest source slice in that frame."""
    count, (depth, *plane) = len(source.frames), source.grid.shape
    centres = source.grid.to_lps([[k, *(np.subtract(plane, 1) / 2)] for k in range(depth)])
    nearest = _nearest_slices(frames[0], centres)
    is_time_series = count > 1 and len({slices[0].weighting for slices in frames}) == 1
    for frame, slices in enumerate(frames):
        for k in range(depth):
            if k == 0 or nearest[k] != nearest[k - 1]:
                dataset = image_attributes(slices[nearest[k]], series, count)
            if is_time_series:
                dataset.TemporalPositionIdentifier, dataset.NumberOfTemporalPositions = frame + 1, count
                if source.frame_step and not source.dicom_slices:
                    dataset.TemporalResolution = _decimals([1000 * source.frame_step])[0]
            yield frame, k, dataset


def _nearest_slices(slices: Sequence[Slice], points: np.ndarray) -> np.ndarray:
    orientation, places = (
        slices[0].numbers("ImageOrientationPatient"),
        [s.numbers("ImagePositionPatient") for s in slices],
    )
    if orientation.size != 6 or places[0].size != 3:
        return np.arange(len(points)) * len(slices) // len(points)
    normal = np.cross(orientation[:3], orientation[3:])
    return np.abs((points @ normal)[:, None] - np.array(places) @ normal).argmin(axis=1)


def _describe_plane(series: Any, grid: Grid) -> np.ndarray:
    """Returns the normal. Rows and columns that are a hair off square are made square, as DICOM demands."""
    left, _, right = np.linalg.svd(grid.ijk_to_lps[:3, :2].T / grid.spacing_ijk[:2, None], full_matrices=False)
    in_plane = (left @ right).round(12) + 0.0
    normal = np.cross(*in_plane)
    series.Rows, series.Columns = grid.shape[1:]
    series.ImageOrientationPatient = _decimals(in_plane.ravel())
    series.PixelSpacing = _decimals(grid.spacing[1:])
    series.SpacingBetweenSlices = series.SliceThickness = _decimals([abs(grid.ijk_to_lps[:3, 2] @ normal)])[0]
    if series.Modality == "CT":  # some programs shear a series by this alone, whatever its positions say
        along_k = grid.ijk_to_lps[:3, 2] * np.sign(grid.ijk_to_lps[:3, 2] @ normal)
        tilt = np.degrees(np.arctan2(-along_k @ in_plane[1], along_k @ normal))
        series.GantryDetectorTilt = _decimals([round(tilt, 2) + 0.0])[0]
    return normal


def _describe_uncertainty(series: Any, deviations: np.ndarray) -> None:
    series.SeriesDescription = f"Uncertainty of {series.SeriesDescription}"[:64]
    series.SeriesNumber = (series.SeriesNumber + 1000) % 2**31
    series.DerivationDescription += ". Each value is an expected error, as a standard deviation, and shows no anatomy"
    series.PhotometricInterpretation = "MONOCHROME2"
    width = max(float(deviations.max()) / 2, 1.0)
    series.WindowCenter, series.WindowWidth = _decimals([width / 2, width])


def _describe_pixels(series: Any, voxels: np.ndarray, original: Any) -> None:
    old_rescale = float(original.get("RescaleSlope") or 1), float(original.get("RescaleIntercept") or 0)
    bits, (slope, intercept, signed) = 16, _quantisation(voxels, zero_intercept=series.SOPClassUID == PET)
    if series.PhotometricInterpretation == "MONOCHROME1":  # readers invert within the range of the stored bits
        bits, (slope, intercept), signed = min(original.BitsStored, 16), old_rescale, original.PixelRepresentation
    series.RescaleSlope, series.RescaleIntercept = _decimals([slope, intercept])
    series.BitsAllocated, series.BitsStored, series.HighBit, series.PixelRepresentation = (
        16,
        bits,
        bits - 1,
        int(signed),
    )
    if isinstance(padding := original.get("PixelPaddingValue"), int) and slope == 1:
        value = padding * old_rescale[0] + old_rescale[1]  # it is a stored value, so it follows the change of rescale
        if (stored := int(_stored(np.array(value), series))) == round(value - intercept):
            series.add_new("PixelPaddingValue", "SS" if signed else "US", stored)


def _quantisation(voxels: np.ndarray, zero_intercept: bool) -> tuple[float, float, bool]:
    """Slope, intercept, and whether the 16 bits are signed.

    Whole numbers stay exact if they can; others get the finest step that fits.
    """
    low, high = float(voxels.min()), float(voxels.max())
    if not np.isfinite([low, high]).all():
        raise SuperResolutionError("DICOM cannot hold missing or infinite values; write NRRD or NIfTI")
    if voxels.dtype.kind in "iu":
        if low >= -(2**15) and high < 2**15:
            return 1.0, 0.0, True
        if low >= 0 and high < 2**16:
            return 1.0, 0.0, False
        if high - low < 2**16 and not zero_intercept:
            return 1.0, low, False
    if zero_intercept and low < 0:
        return max(high, -low) / (2**15 - 1), 0.0, True
    intercept = 0.0 if zero_intercept or 0 <= low < high / 2 else low  # 0 keeps a background of zero at zero
    return (high - intercept) / (2**16 - 1) or 1.0, intercept, False


def _stored(values: np.ndarray, series: Any) -> np.ndarray:
    count, signed = 2**series.BitsStored, series.PixelRepresentation
    lowest = -count // 2 if signed else 0
    steps = np.rint((values - np.float64(series.RescaleIntercept)) / float(series.RescaleSlope))
    return steps.clip(lowest, lowest + count - 1).astype("<i2" if signed else "<u2")


def _decimals(values: Iterable[float]) -> list[str]:
    """At most 16 characters each, as DICOM demands."""
    return [format_number_as_ds(float(value)) for value in values]
