"""The attributes of a derived DICOM image: what it keeps of its source, and what the standard demands of it."""

from __future__ import annotations

import copy
import datetime
from typing import Any

import pydicom
from pydicom import uid
from pydicom.valuerep import format_number_as_ds

from ... import __version__
from .conformance import PET, conform
from .slices import RESTATED, Slice

_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
# Patient, clinical trial, acquisition and PET. Other groups describe the source's pixels, or are copied by name.
_COPIED_GROUPS = (0x0010, 0x0012, 0x0018, 0x0032, 0x0054)
_COPIED = (
    "SpecificCharacterSet StudyInstanceUID StudyDate StudyTime StudyID StudyDescription AccessionNumber "
    "ReferringPhysicianName InstitutionName Manufacturer ManufacturerModelName FrameOfReferenceUID "
    "PositionReferenceIndicator Laterality SeriesDate SeriesTime AcquisitionDate AcquisitionTime TimezoneOffsetFromUTC "
    "WindowCenter WindowWidth RescaleType CorrectedImage BurnedInAnnotation LossyImageCompression "
    "TemporalPositionIdentifier NumberOfTemporalPositions TemporalResolution"
)
_STALE = (
    "SpacingBetweenSlices AcquisitionMatrix ImagerPixelSpacing SpatialResolution NumberOfSlices ImageIndex "
    "DetectorInformationSequence SliceVector SliceLocationVector EnergyWindowVector TimeSlotVector RRIntervalVector "
    "MRAcquisitionFrequencyEncodingSteps MRAcquisitionPhaseEncodingStepsInPlane"
)
_KEPT, _DROPPED = frozenset(_COPIED.split()), frozenset(_STALE.split())


def series_attributes(original: Any, modality: str | None) -> Any:
    """What is new, and the same in every image. `original` is empty for a source in another format."""
    dataset, now = pydicom.Dataset(), datetime.datetime.now()
    today = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    dataset.Modality = original.get("Modality") or modality or "OT"
    dataset.SOPClassUID = _CLASSES.get(dataset.Modality, uid.SecondaryCaptureImageStorage)
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL" if dataset.Modality == "CT" else "OTHER"]
    if original.get("SOPClassUID") == PET:  # uptake values count from the series' time, so that stays
        dataset.SOPClassUID, dataset.ImageType = PET, ["DERIVED", "PRIMARY"]
    else:
        dataset.SeriesDate, dataset.SeriesTime = today
    if not len(original):
        dataset.PatientName, dataset.PatientID = "Anonymous", "SR" + uid.generate_uid(None)[-12:]
        dataset.StudyID, (dataset.StudyDate, dataset.StudyTime) = "1", today
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        setattr(dataset, keyword, original.get(keyword) or uid.generate_uid(None))

    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.SeriesNumber = (1000 + int(original.get("SeriesNumber") or 1)) % 2**31
    dataset.SeriesDescription = f"Super-resolution {original.get('SeriesDescription') or ''}".strip()[:64]
    dataset.DerivationDescription = f"Computed by SuperResolution {__version__}; not acquired at this resolution"
    if original.get("StudyInstanceUID") and original.get("SeriesInstanceUID"):
        related = pydicom.Dataset()
        related.StudyInstanceUID, related.SeriesInstanceUID = original.StudyInstanceUID, original.SeriesInstanceUID
        related.PurposeOfReferenceCodeSequence = []
        dataset.RelatedSeriesSequence = [related]
    inverted = original.get("PhotometricInterpretation") == "MONOCHROME1"
    dataset.PhotometricInterpretation, dataset.SamplesPerPixel = "MONOCHROME1" if inverted else "MONOCHROME2", 1
    return dataset


def image_attributes(piece: Slice, series: Any, frame_count: int) -> Any:
    """For the images that are made from one source slice."""
    dataset = pydicom.Dataset()
    for item in (piece.header, *piece.groups[::-1]):
        for tag in item.keys():  # noqa: SIM118 (iterating the dataset itself would decode every private element)
            keyword = pydicom.datadict.keyword_for_tag(tag)
            if keyword and keyword not in _DROPPED and (tag.group in _COPIED_GROUPS or keyword in _KEPT):
                dataset.add(copy.deepcopy(item[tag]))
    dataset.remove_private_tags()
    for keyword in RESTATED:
        if (value := piece.get(keyword)) is not None:
            is_text = pydicom.datadict.dictionary_VR(keyword) == "DS"
            setattr(dataset, keyword, format_number_as_ds(float(value)) if is_text else value)
    if piece.groups and len(moment := str(dataset.get("AcquisitionDateTime", ""))) >= 14:
        dataset.AcquisitionDate, dataset.AcquisitionTime = moment[:8], moment[8:].replace("-", "+").partition("+")[0]
    dataset.update(copy.deepcopy(series))
    if piece.get("NominalCardiacTriggerDelayTime") is not None and not dataset.get("ScanOptions"):
        dataset.ScanOptions = "CG"  # how a single-frame image says that it is gated by the heart
    conform(dataset, frame_count)
    return dataset
