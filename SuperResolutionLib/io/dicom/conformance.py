"""What the standard demands of an image, and its source may lack or have broken."""

from __future__ import annotations

from typing import Any

import pydicom
from pydicom import uid
from pydicom.multival import MultiValue
from pydicom.valuerep import format_number_as_ds, validate_value

PET = uid.PositronEmissionTomographyImageStorage
_EMPTY_IF_UNKNOWN = {
    "all": "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber "
    "ReferringPhysicianName Manufacturer PositionReferenceIndicator",
    uid.CTImageStorage: "KVP AcquisitionNumber PatientPosition",
    uid.MRImageStorage: "ScanOptions MRAcquisitionType RepetitionTime EchoTime EchoTrainLength PatientPosition",
    PET: "CorrectedImage CollimatorType AcquisitionDate AcquisitionTime ActualFrameDuration "
    "RadiopharmaceuticalInformationSequence PatientOrientationCodeSequence PatientGantryRelationshipCodeSequence",
    uid.SecondaryCaptureImageStorage: "PatientOrientation",
}
_DIRECTIONS = ("DiffusionGradientOrientation", "SlabOrientation", "VelocityEncodingDirection")
_UNPAIRED = (
    "ABDOMEN ABDOMENPELVIS AORTA BLADDER BRAIN CERVIX CHEST CHESTABDOMEN CHESTABDPELVIS COCCYX COLON CSPINE CTSPINE "
    "ESOPHAGUS FACE GALLBLADDER HEAD HEADNECK HEART JAW LARYNX LIVER LSPINE LSSPINE NECK NECKCHEST PANCREAS PELVIS "
    "PROSTATE RECTUM SKULL SPINE SPLEEN SSPINE STERNUM STOMACH THYROID TLSPINE TSPINE UTERUS WHOLEBODY"
)


def conform(dataset: Any, frame_count: int) -> None:
    """Nothing is invented: what is unknown is added empty."""
    dataset.walk(_mend_value)
    kind = dataset.SOPClassUID
    defaults: dict[str, Any] = dict.fromkeys(f"{_EMPTY_IF_UNKNOWN['all']} {_EMPTY_IF_UNKNOWN[kind]}".split())
    if kind == uid.MRImageStorage:
        defaults |= {"ScanningSequence": _scanning_sequence(dataset), "SequenceVariant": "NONE"}
    if kind == uid.SecondaryCaptureImageStorage:
        defaults |= {"ConversionType": "WSD", "RescaleType": "US"}
    if dataset.get("PatientIdentityRemoved") == "YES" and not dataset.get("DeidentificationMethodCodeSequence"):
        defaults["DeidentificationMethod"] = "Not stated in the source series"
    else:
        _present_if(False, dataset, "DeidentificationMethod")
    if any(0x00180010 < tag <= 0x00180014 or 0x00181040 <= tag <= 0x00181049 for tag in dataset.keys()):  # noqa: SIM118
        defaults["ContrastBolusAgent"] = None
    for keyword, value in defaults.items():
        if dataset.get(keyword) in (None, ""):
            setattr(dataset, keyword, value)

    _present_if(dataset.get("BodyPartExamined") not in _UNPAIRED.split(), dataset, "Laterality")
    if kind == PET and "DYNAMIC" in dataset.get("SeriesType", ()):
        dataset.NumberOfTimeSlices = frame_count
    if kind == uid.MRImageStorage:
        if isinstance(dataset.get("InversionTimes"), float):
            dataset.InversionTime = format_number_as_ds(dataset.InversionTimes)
        _present_if("IR" in dataset.ScanningSequence, dataset, "InversionTime")
        is_gated = any(option in (dataset.ScanOptions or ()) for option in ("CG", "PPG"))
        if is_gated or frame_count == 1:  # among frames, a trigger time of zero is the first one's
            _present_if(is_gated, dataset, "TriggerTime")


def _present_if(condition: bool, dataset: Any, keyword: str) -> None:
    """A value that says something is kept even where the standard expects none."""
    if condition and keyword not in dataset:
        setattr(dataset, keyword, None)
    elif not condition and keyword in dataset and not dataset.get(keyword):
        delattr(dataset, keyword)


def _scanning_sequence(dataset: Any) -> list[str]:
    """From the terms of an enhanced MR image; 'RM' is research mode, the only one that claims nothing."""
    echoes = dataset.get("EchoPulseSequence")
    applies = {
        "SE": echoes in ("SPIN", "BOTH") or (not echoes and dataset.get("RFEchoTrainLength")),
        "GR": echoes in ("GRADIENT", "BOTH") or (not echoes and dataset.get("RFEchoTrainLength") == 0),
        "IR": dataset.get("InversionRecovery") == "YES",
        "EP": dataset.get("EchoPlanarPulseSequence") == "YES",
    }
    return [code for code, is_so in applies.items() if is_so] or ["RM"]


def _mend_value(dataset: Any, element: Any) -> None:
    """Anonymisers leave ages such as '0Y' and words in place of dates, and converters numbers that are too long."""
    if element.VR == "FD" and element.VM == 3 and not any(element.value) and element.keyword in _DIRECTIONS:
        del dataset[element.tag]  # zeros stand for 'does not apply'
    if element.keyword == "PatientSex" and element.value not in ("M", "F", "O"):
        element.clear()
    if element.is_empty or element.VR not in ("AS", "DA", "TM", "DT", "DS"):
        return
    values = list(element.value) if isinstance(element.value, MultiValue) else [element.value]
    try:
        if element.VR == "DS":
            element.value = [format_number_as_ds(float(one)) if len(str(one)) > 16 else one for one in values]
        else:
            element.value = texts = [str(one).zfill(4 * (element.VR == "AS")) for one in values]
            for text in texts:
                validate_value(element.VR, text, pydicom.config.RAISE)
    except (TypeError, ValueError):
        element.clear()
