"""The slices in one DICOM file, each with the attributes that hold for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.valuerep import DA, DT, TM

_NOT_SCANS = ("SEG", "RTDOSE", "RTIMAGE", "RTSTRUCT", "RTPLAN", "SR", "PR", "KO", "REG", "DOC")
_ENHANCED_NAMES = {
    "EchoTime": "EffectiveEchoTime",
    "TriggerTime": "NominalCardiacTriggerDelayTime",
    "AcquisitionNumber": "FrameAcquisitionNumber",
    "AcquisitionDateTime": "FrameAcquisitionDateTime",
}
_VENDORS_NAMES = {  # group, element, and the name of the private block
    "DiffusionBValue": (
        (0x0019, 0x0C, "SIEMENS MR HEADER"),
        (0x2001, 0x03, "Philips Imaging DD 001"),
        (0x0043, 0x39, "GEMS_PARM_01"),
    ),
    "DiffusionGradientOrientation": ((0x0019, 0x0E, "SIEMENS MR HEADER"),),
}
_GE_COMPONENTS = {"0": "MAGNITUDE", "1": "PHASE", "2": "REAL", "3": "IMAGINARY"}
_GE_B_VALUE_FLAG = 10**9  # which GE adds to some b-values
RESTATED = (*_ENHANCED_NAMES, *_VENDORS_NAMES)
"""Attributes that `Slice.get` also finds under other names."""


@dataclass(frozen=True, eq=False)
class Slice:
    file: Any
    """A Path or a zipfile.Path."""
    frame: int
    header: Any
    groups: tuple[Any, ...] = ()
    """The functional groups of a multi-frame file: what holds for this frame alone, then what all its frames share."""

    def get(self, keyword: str, default: Any = None) -> Any:
        tags = [pydicom.datadict.tag_for_keyword(name) for name in (_ENHANCED_NAMES.get(keyword), keyword) if name]
        values = (item[tag].value for item in (*self.groups, self.header) for tag in tags if tag in item)
        value = next((value for value in values if value is not None and value != ""), None)
        if value is None and keyword in _VENDORS_NAMES:
            value = self._from_vendor(keyword)
        if value is None and keyword == "ComplexImageComponent":
            value = _GE_COMPONENTS.get(str(private_value(self.header, 0x0043, 0x2F, "GEMS_PARM_01")))
        return default if value is None else value

    def numbers(self, keyword: str) -> np.ndarray:
        return np.array(self.get(keyword, ()), np.float64).ravel()

    @property
    def acquired(self) -> float | None:
        """When, in seconds from an arbitrary day."""
        time: Any
        try:
            if self.groups or not self.get("AcquisitionTime"):
                time = DT(self.get("AcquisitionDateTime"))
                day = time.toordinal()
            else:
                time, day = TM(self.get("AcquisitionTime")), DA(self.get("AcquisitionDate", "20000101")).toordinal()
            return ((day % 10**5 * 24 + time.hour) * 60 + time.minute) * 60 + time.second + time.microsecond / 1e6
        except (ValueError, AttributeError):  # it is absent, or an anonymiser has scribbled on it
            return None

    @property
    def kind(self) -> tuple[str, Any]:
        """What tells magnitude from phase, or water from fat."""
        return str(self.get("FrameType") or self.get("ImageType")), self.get("ComplexImageComponent")

    @property
    def weighting(self) -> tuple[float, ...]:
        """What gives the frames of an MRI different contrasts."""
        keywords = ("EchoTime", "InversionTime", "FlipAngle", "DiffusionBValue")
        gradient = self.get("DiffusionGradientOrientation", ())
        return (*(round(float(self.get(keyword, 0)), 1) for keyword in keywords), *np.round(gradient, 2).tolist())

    def _from_vendor(self, keyword: str) -> Any:
        for place in _VENDORS_NAMES[keyword]:
            value = private_value(self.header, *place)
            if value is not None and not isinstance(value, bytes):
                numbers = np.array(value, np.float64).ravel().tolist()
                if keyword != "DiffusionBValue":
                    return numbers
                # GE states the largest b-value in every image, and weakens it by a shorter gradient.
                strength = float(np.square(self._ge_gradient()).sum())
                return round(numbers[0] % _GE_B_VALUE_FLAG * (strength if 0.001 < strength < 0.94 else 1), 1)
        return self._ge_direction() if keyword == "DiffusionGradientOrientation" else None

    def _ge_gradient(self) -> np.ndarray:
        """Along the scanner's read, phase and slice axes; zeros if there is none."""
        parts = [private_value(self.header, 0x0019, element, "GEMS_ACQU_01") for element in (0xBB, 0xBC, 0xBD)]
        return np.array([part if isinstance(part, float) else 0.0 for part in parts])

    def _ge_direction(self) -> list[float] | None:
        """In LPS. How those axes lie is established only for axial slices, head first and supine, phase along j."""
        gradient, plane = self._ge_gradient(), self.numbers("ImageOrientationPatient")
        is_usual = (self.get("PatientPosition"), self.get("InPlanePhaseEncodingDirection")) == ("HFS", "COL")
        if not (gradient.any() and self.get("DiffusionBValue") and is_usual and plane.size == 6):
            return None
        axes = np.array([-plane[:3], -plane[3:], np.cross(plane[:3], plane[3:])])
        return (gradient @ axes / np.linalg.norm(gradient)).tolist() if min(plane[0], plane[4]) > 0.7 else None


def private_value(header: Any, group: int, element: int, block: str) -> Any:
    try:
        return header.get_private_item(group, element, block).value
    except KeyError:
        return None


def read_header(handle: Any) -> tuple[Any, bool]:
    """Everything before the pixels, and whether it is a scan's image. Raises EOFError for a slice that is cut short."""
    header = pydicom.dcmread(handle, stop_before_pixels=True, force=True)
    if not len(header):
        raise EOFError("the header ends before it says what it is")
    if header.get("Modality") in _NOT_SCANS:
        return header, False
    deflated = header.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
    if "Rows" in header and (handle.read(1) or deflated):
        return header, True
    if "Image" in (header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID).name:
        raise NoPixelsError(header)
    return header, False  # a report, a spectrum or a vendor's own object, which may state rows and columns too


class NoPixelsError(EOFError):
    """An image file that ends too soon. Its argument is as much of the header as there is."""


def slices_of(file: Any, header: Any) -> list[Slice]:
    count = int(header.get("NumberOfFrames") or 1)
    shared = _items((header.get("SharedFunctionalGroupsSequence") or [()])[0])
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    if count > 2**20 or (per_frame and len(per_frame) != count):
        raise ValueError("the number of frames is wrong")
    own = [_items(per_frame[n]) if per_frame else () for n in range(count)]
    if count > 1 and not any("ImagePositionPatient" in item for item in own[0]):
        common = Slice(file, 0, header, (*shared, *header.get("DetectorInformationSequence", [])[:1]))
        own = [(place, *items) for place, items in zip(_frame_places(common, count), own, strict=True)]
    return [Slice(file, n, header, own[n] + shared) for n in range(count)]


def _items(groups: Any) -> tuple[Any, ...]:
    """The first item of each public sequence, and of those within it."""
    firsts = [group.value[0] for group in groups if group.VR == "SQ" and not group.tag.is_private and group.value]
    return (*firsts, *(item for first in firsts for item in first.get("DiffusionGradientDirectionSequence", [])[:1]))


def _frame_places(common: Slice, count: int) -> list[Any]:
    """SPECT, and older multi-frame CT, state the first slice's place and a signed step along its normal."""

    def vector(keyword: str, default: Any) -> np.ndarray:
        return common.numbers(keyword) if common.numbers(keyword).size == count else np.broadcast_to(default, count)

    first, orientation = common.numbers("ImagePositionPatient"), common.numbers("ImageOrientationPatient")
    offsets = (vector("SliceVector", np.arange(1, count + 1)) - 1) * float(common.get("SpacingBetweenSlices", 0))
    offsets = vector("GridFrameOffsetVector", vector("SliceLocationVector", offsets))
    is_film = "FrameTime" in common.header and common.get("Modality") != "NM"
    is_placed = first.size == 3 and orientation.size == 6 and np.ptp(offsets) > 0 and not is_film
    places = [pydicom.Dataset() for _ in range(count)]
    for n, place in enumerate(places):
        if is_placed:
            shift = (offsets[n] - offsets[0]) * np.cross(orientation[:3], orientation[3:])
            place.add_new("ImagePositionPatient", "FD", (first + shift).tolist())
            place.add_new("ImageOrientationPatient", "FD", orientation.tolist())
        else:
            place.add_new("ImagePositionPatient", "FD", [0.0])  # which hides the one position that all would share
    for keyword, target in (("TimeSlotVector", "TemporalPositionIndex"), ("EnergyWindowVector", "AcquisitionNumber")):
        for place, value in zip(places, vector(keyword, 0).tolist(), strict=True):
            if value:
                setattr(place, target, int(value))
    return places
