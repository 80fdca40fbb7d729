"""The attributes of a derived DICOM image: what it keeps of its source, and what the standard demands of it."""

from __future__ import annotations

import copy
import datetime
from collections.abc import Sequence
from typing import Any

import pydicom
from pydicom import uid
from pydicom.valuerep import format_number_as_ds

from ... import __version__
from .conformance import PET, conform
from .pet import copy_private_suv_attributes
from .slices import RESTATED, Slice

_MAKER = "SuperResolution"
_SCANNER = ("109101", "Acquisition Equipment")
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
    "MRAcquisitionFrequencyEncodingSteps MRAcquisitionPhaseEncodingStepsInPlane GantryDetectorTilt"
)
_KEPT, _DROPPED = frozenset(_COPIED.split()), frozenset(_STALE.split())


def series_attributes(original: Any, merged: Sequence[Any] = ()) -> Any:
    """What is new, and the same in every image. `merged` holds a header of each further source series."""
    dataset, now = pydicom.Dataset(), datetime.datetime.now()
    today = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    dataset.Modality = original.get("Modality") or "OT"
    dataset.SOPClassUID = _CLASSES.get(dataset.Modality, uid.SecondaryCaptureImageStorage)
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL" if dataset.Modality == "CT" else "OTHER"]
    if original.get("SOPClassUID") == PET:  # uptake values count from the series' time, so that stays
        dataset.SOPClassUID, dataset.ImageType = PET, ["DERIVED", "PRIMARY"]
    else:
        dataset.SeriesDate, dataset.SeriesTime = today
        # Programs choose the rules for SUV by the manufacturer, so only a PET goes on naming its scanner there.
        dataset.Manufacturer, dataset.ManufacturerModelName, dataset.SoftwareVersions = _MAKER, _MAKER, __version__
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        setattr(dataset, keyword, original.get(keyword) or uid.generate_uid(None))

    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.SeriesNumber = (1000 + int(original.get("SeriesNumber") or 1)) % 2**31
    dataset.SeriesDescription = f"Super-resolution {original.get('SeriesDescription') or ''}".strip()[:64]
    dataset.DerivationDescription = f"Computed by SuperResolution {__version__}; not acquired at this resolution"
    dataset.DerivationCodeSequence = [_code("113085", "Spatial resampling")]
    dataset.ContributingEquipmentSequence = contributing_equipment(original)
    sources = [one for one in (original, *merged) if one.get("StudyInstanceUID") and one.get("SeriesInstanceUID")]
    if sources:
        dataset.RelatedSeriesSequence = list(map(_related_series, sources))
    inverted = original.get("PhotometricInterpretation") == "MONOCHROME1"
    dataset.PhotometricInterpretation, dataset.SamplesPerPixel = "MONOCHROME1" if inverted else "MONOCHROME2", 1
    return dataset


def contributing_equipment(original: Any) -> list[Any]:
    """The scanner, or whatever its series names already, and then this program."""
    keywords = ("Manufacturer", "ManufacturerModelName", "SoftwareVersions")

    def equipment(stated: Any, code: str, meaning: str) -> Any:
        item = pydicom.Dataset()
        for keyword in filter(stated.get, keywords):
            setattr(item, keyword, stated.get(keyword))
        item.PurposeOfReferenceCodeSequence = [_code(code, meaning)]
        return item

    earlier = [
        equipment(item, purpose.CodeValue, purpose.CodeMeaning)
        for item in original.get("ContributingEquipmentSequence", ())
        for purpose in item.get("PurposeOfReferenceCodeSequence", [])[:1]
        if item.get("Manufacturer") == _MAKER or purpose.get("CodeValue") == _SCANNER[0]
    ]
    scanner = [equipment(original, *_SCANNER)] if original.get("Manufacturer") and not earlier else []
    ours = dict(zip(keywords, (_MAKER, _MAKER, __version__), strict=True))
    return [*earlier, *scanner, equipment(ours, "109102", "Processing Equipment")]


def _code(value: str, meaning: str) -> Any:
    item = pydicom.Dataset()
    item.CodeValue, item.CodingSchemeDesignator, item.CodeMeaning = value, "DCM", meaning
    return item


def _related_series(header: Any) -> Any:
    item = pydicom.Dataset()
    item.StudyInstanceUID, item.SeriesInstanceUID = header.StudyInstanceUID, header.SeriesInstanceUID
    item.PurposeOfReferenceCodeSequence = []
    return item


def _source_image(piece: Slice) -> Any:
    item = pydicom.Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = piece.header.SOPClassUID, piece.header.SOPInstanceUID
    if int(piece.header.get("NumberOfFrames") or 1) > 1:
        item.ReferencedFrameNumber = piece.frame + 1
    item.PurposeOfReferenceCodeSequence = [_code("121322", "Source image for image processing operation")]
    return item


def image_attributes(piece: Slice, series: Any, frame_count: int) -> Any:
    """For the images that are made from one source slice."""
    dataset = pydicom.Dataset()
    for item in (piece.header, *piece.groups[::-1]):
        for tag in item.keys():  # noqa: SIM118 (iterating the dataset itself would decode every private element)
            keyword = pydicom.datadict.keyword_for_tag(tag)
            if keyword and keyword not in _DROPPED and (tag.group in _COPIED_GROUPS or keyword in _KEPT):
                dataset.add(copy.deepcopy(item[tag]))
    dataset.remove_private_tags()
    if series.Modality == "PT":
        copy_private_suv_attributes(piece.header, dataset)
    if piece.header.get("SOPClassUID") and piece.header.get("SOPInstanceUID"):
        dataset.SourceImageSequence = [_source_image(piece)]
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
