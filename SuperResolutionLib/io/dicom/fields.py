"""How a scan was acquired, between DICOM's attributes and BIDS's fields, so that it survives a change of format."""

from __future__ import annotations

import datetime
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pydicom
from pydicom.multival import MultiValue
from pydicom.valuerep import validate_value

from ...volume.header import Fields
from ..gradients import Gradients
from ..source import Source
from .pet import describe_pet, pet_fields
from .slices import Slice

_TEXTS = {name: name for name in "Manufacturer MRAcquisitionType PatientPosition ConvolutionKernel".split()}  # noqa: SIM905
_TEXTS |= {"ManufacturersModelName": "ManufacturerModelName", "BodyPart": "BodyPartExamined"}
"""DICOM's keyword for each of BIDS's."""
_NUMBERS = {"EchoTime": 1000, "RepetitionTime": 1000, "InversionTime": 1000, "FlipAngle": 1, "MagneticFieldStrength": 1}
"""DICOM's units in one of BIDS's."""
_ONLY_FROM_DICOM = ("Modality", "ImageType", "ScanningSequence", "SequenceVariant", "ScanOptions")
_SEQUENCES = ("SE", "IR", "GR", "EP", "RM")


def bids_fields(frames: Sequence[Sequence[Slice]]) -> dict[str, Any]:
    """`frames` is [frame][slice]. A number that differs between the frames becomes a list."""
    first, fields = frames[0][0], dict[str, Any]()
    for name, keyword in (_TEXTS | {name: name for name in _ONLY_FROM_DICOM}).items():
        value = first.get(keyword, "")
        fields[name] = list(map(str, value)) if isinstance(value, MultiValue) else str(value)
    for name, factor in (_NUMBERS | {"SliceThickness": 1}).items():
        values = [round(Fields(frame[0].get).number(name) / factor, 9) for frame in frames]
        fields[name] = values if len(set(values)) > 1 else values[0] or None
    if fields["Modality"] == "PT":
        fields |= pet_fields(frames)
    return {name: value for name, value in fields.items() if value not in (None, "")}


def gradients_of(frames: Sequence[Sequence[Slice]]) -> Gradients | None:
    b_values = np.array([Fields(frame[0].get).number("DiffusionBValue") for frame in frames])
    directions = np.array([Fields(frame[0].get).numbers("DiffusionGradientOrientation", 3) for frame in frames])
    directions[b_values == 0] = 0
    return Gradients(b_values, directions if directions.any() else None) if b_values.any() else None


def stand_in_headers(source: Source, modality: str | None) -> list[Any]:
    """For a source in another format: each frame's header as a scanner would have written it, for a new patient."""
    now, stated, count = datetime.datetime.now(), Fields(source.fields.get), len(source.frames)
    modality = modality or source.frames[0].header.modality or ("MR" if source.gradients else "")
    patient, headers = "SR" + str(source.identity.int)[-12:], []
    for frame in range(count):
        headers.append(header := pydicom.Dataset())
        header.Modality = modality if modality in ("CT", "MR", "PT") else "OT"
        header.PatientName, header.PatientID = "Anonymous", patient
        header.StudyInstanceUID, header.FrameOfReferenceUID = (
            f"2.25.{uuid.uuid5(source.identity, name).int}" for name in ("study", "space")
        )
        header.StudyID, header.StudyDate, header.StudyTime = "1", f"{now:%Y%m%d}", f"{now:%H%M%S}"
        for name, keyword in _TEXTS.items():
            if isinstance(text := source.fields.get(name), str) and text.isascii() and "\\" not in text:
                with suppress(ValueError):  # a sidecar's text need not be one of DICOM's terms
                    validate_value(pydicom.datadict.dictionary_VR(keyword), text, pydicom.config.RAISE)
                    setattr(header, keyword, text)
        if modality == "PT":
            header.pop("PatientPosition", None)  # a PET image states it by codes
            describe_pet(header, source.fields, frame, count)
        if modality == "MR":
            if codes := [code for code in source.frames[0].header.sequence.split("_") if code in _SEQUENCES]:
                header.ScanningSequence = codes
            for name, factor in _NUMBERS.items():
                if value := stated.number(name) or stated.numbers(name, count)[frame]:
                    setattr(header, name, f"{value * factor:.9g}")
        if source.gradients and source.gradients.b_values is not None:
            header.DiffusionBValue = float(source.gradients.b_values[frame])
        if source.gradients and source.gradients.directions_lps is not None:
            header.DiffusionGradientOrientation = source.gradients.directions_lps[frame].tolist()
    return headers
