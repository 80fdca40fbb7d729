"""DICOM out: a derived series of single-frame images."""

from __future__ import annotations

import copy
import datetime
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.valuerep import format_number_as_ds

from .. import __version__
from ..errors import SuperResolutionError
from .source import Source

_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
_EMPTY_IF_UNKNOWN = {
    "all": "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber "
    "ReferringPhysicianName Manufacturer PositionReferenceIndicator",
    "CT": "KVP AcquisitionNumber PatientPosition",
    "MR": "ScanOptions MRAcquisitionType RepetitionTime EchoTime EchoTrainLength PatientPosition",
}
# Patient, clinical trial, acquisition and PET. Other groups describe the source's pixels, or are copied by name.
_COPIED_GROUPS = (0x0010, 0x0012, 0x0018, 0x0032, 0x0054)
_COPIED = (
    "SpecificCharacterSet StudyInstanceUID StudyDate StudyTime StudyID StudyDescription AccessionNumber "
    "ReferringPhysicianName InstitutionName Manufacturer ManufacturerModelName FrameOfReferenceUID "
    "PositionReferenceIndicator Laterality SeriesDate SeriesTime AcquisitionDate AcquisitionTime TimezoneOffsetFromUTC "
    "WindowCenter WindowWidth RescaleType CorrectedImage BurnedInAnnotation LossyImageCompression"
)
_STALE = "SpacingBetweenSlices AcquisitionMatrix ImagerPixelSpacing SpatialResolution NumberOfSlices ImageIndex"


def write_dicom(source: Source, folder: Path, modality: str | None = None) -> None:
    grid, voxels = source.grid, source.stacked()
    folder.mkdir()
    with warnings.catch_warnings(action="ignore"):  # pydicom quotes copied values that break its rules
        dataset = _series_header(source.dicom, modality)
        slope, intercept, stored = _quantisation(voxels)
        dataset.RescaleSlope, dataset.RescaleIntercept = _decimals([slope, intercept])
        dataset.PixelRepresentation = int(stored.kind == "i")
        if source.dicom is not None and slope == 1:
            _copy_padding_value(source.dicom, dataset, stored)
        dataset.Rows, dataset.Columns = grid.shape[1:]
        along_i, along_j, along_k = grid.ijk_to_lps[:3, :3].T
        along_i, along_j = along_i / grid.spacing[2], along_j / grid.spacing[1]
        normal = np.cross(along_i, along_j)
        dataset.ImageOrientationPatient = _decimals([*along_i, *along_j])
        dataset.PixelSpacing = _decimals(grid.spacing[1:])
        dataset.SpacingBetweenSlices = dataset.SliceThickness = _decimals([abs(along_k @ normal)])[0]
        is_pet = dataset.SOPClassUID == uid.PositronEmissionTomographyImageStorage
        if is_pet:
            dataset.NumberOfSlices = grid.shape[0]

        for number, (frame, k) in enumerate(np.ndindex(voxels.shape[:2]), 1):
            position = grid.to_lps([k, 0, 0])
            dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(None), number
            dataset.ImagePositionPatient = _decimals(position)
            dataset.SliceLocation = _decimals([position @ normal])[0]
            if len(voxels) > 1:
                dataset.TemporalPositionIdentifier, dataset.NumberOfTemporalPositions = frame + 1, len(voxels)
            if is_pet:
                dataset.ImageIndex = number
            plane = voxels[frame, k]
            if (slope, intercept) != (1, 0):
                plane = np.rint((plane - np.float64(intercept)) / slope).clip(
                    np.iinfo(stored).min, np.iinfo(stored).max
                )
            dataset.add_new("PixelData", "OW", plane.astype(stored).tobytes())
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


def _series_header(original: Any, modality: str | None) -> Any:
    original = pydicom.Dataset() if original is None else original
    dataset = pydicom.Dataset()
    copied, stale = _COPIED.split(), _STALE.split()
    for tag in original.keys():  # noqa: SIM118 (iterating the dataset itself would decode every private element)
        keyword = pydicom.datadict.keyword_for_tag(tag)
        if keyword and keyword not in stale and (tag.group in _COPIED_GROUPS or keyword in copied):
            dataset.add(copy.deepcopy(original[tag]))
    dataset.remove_private_tags()

    dataset.Modality = original.get("Modality") or modality or "OT"
    dataset.SOPClassUID = _CLASSES.get(dataset.Modality, uid.SecondaryCaptureImageStorage)
    if original.get("SOPClassUID") == uid.PositronEmissionTomographyImageStorage:
        dataset.SOPClassUID = original.SOPClassUID  # uptake values count from the series' time, so that stays
    else:
        now = datetime.datetime.now()
        dataset.SeriesDate, dataset.SeriesTime = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    defaults = dict.fromkeys(f"{_EMPTY_IF_UNKNOWN['all']} {_EMPTY_IF_UNKNOWN.get(dataset.Modality, '')}".split(), "")
    defaults |= {"StudyInstanceUID": uid.generate_uid(None), "FrameOfReferenceUID": uid.generate_uid(None)}
    if not len(original):
        defaults |= {"PatientName": "Anonymous", "PatientID": "SR" + uid.generate_uid(None)[-12:]}
    if dataset.Modality == "MR":
        defaults |= {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
    if dataset.SOPClassUID == uid.SecondaryCaptureImageStorage:
        defaults |= {"ConversionType": "WSD", "RescaleType": "US"}
    for keyword, value in defaults.items():
        if not dataset.get(keyword):
            setattr(dataset, keyword, value)

    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.SeriesNumber = (1000 + int(original.get("SeriesNumber") or 1)) % 2**31
    dataset.SeriesDescription = f"Super-resolution {original.get('SeriesDescription') or ''}".strip()[:64]
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL" if dataset.Modality == "CT" else "OTHER"]
    dataset.DerivationDescription = f"Computed by SuperResolution {__version__}; not acquired at this resolution"
    if original.get("StudyInstanceUID") and original.get("SeriesInstanceUID"):
        related = pydicom.Dataset()
        related.StudyInstanceUID, related.SeriesInstanceUID = original.StudyInstanceUID, original.SeriesInstanceUID
        related.PurposeOfReferenceCodeSequence = []
        dataset.RelatedSeriesSequence = [related]
    inverted = original.get("PhotometricInterpretation") == "MONOCHROME1"
    dataset.PhotometricInterpretation = "MONOCHROME1" if inverted else "MONOCHROME2"
    dataset.SamplesPerPixel, dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 1, 16, 16, 15
    return dataset


def _copy_padding_value(original: Any, dataset: Any, stored: np.dtype) -> None:
    """It is stated as a stored value, so it follows the change of rescale."""
    if isinstance(padding := original.get("PixelPaddingValue"), int):
        value = padding * float(original.get("RescaleSlope") or 1) + float(original.get("RescaleIntercept") or 0)
        value -= float(dataset.RescaleIntercept)
        if np.iinfo(stored).min <= value <= np.iinfo(stored).max:
            dataset.add_new("PixelPaddingValue", "SS" if stored.kind == "i" else "US", round(value))


def _quantisation(voxels: np.ndarray) -> tuple[float, float, np.dtype]:
    """Slope, intercept and 16-bit type. Whole numbers stay exact if they can; others get the finest step that fits."""
    low, high = float(voxels.min()), float(voxels.max())
    if not np.isfinite([low, high]).all():
        raise SuperResolutionError("DICOM cannot hold missing or infinite values; write NRRD or NIfTI")
    signed, unsigned = np.dtype("<i2"), np.dtype("<u2")
    if voxels.dtype.kind in "iu" and high - low < 2**16:
        if low >= -(2**15) and high < 2**15:
            return 1.0, 0.0, signed
        return 1.0, 0.0 if low >= 0 and high < 2**16 else low, unsigned
    # An intercept of 0 keeps a background of zero at zero, and PET allows no other.
    intercept = 0.0 if 0 <= low < high / 2 else low
    slope, intercept = map(float, _decimals([(high - intercept) / (2**16 - 1) or 1.0, intercept]))
    return slope, intercept, unsigned


def _decimals(values: Iterable[float]) -> list[str]:
    """At most 16 characters each, as DICOM demands."""
    return [format_number_as_ds(float(value)) for value in values]
