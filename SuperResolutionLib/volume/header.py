"""What a file or a database states about how a volume was acquired."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

_PROJECTIONS = {"MIP", "MINIP", "MNIP", "IP", "PJN", "COLLAPSE", "PROJECTION", "RENDER"}
"""Words in a type of image, such as Siemens' 'CSA MIP', GE's 'MIN IP' and the standard's 'MAX_IP'."""
_REFORMATS = {"MPR", "REFORMAT", "REFORMATTED"}
_PHASES = {"P", "PHASE", "PHASE MAP"}
_NOT_PHASES = {"M", "MAGNITUDE", "IN", "OUT", "OPP", "IN_PHASE", "OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE"}
"""dcm2niix adds 'PHASE' to any type that holds the word, as Dixon's in-phase and opposed-phase magnitudes do."""
_MOST_INTERPOLATED_SLICES = 4.2
"""Scanners make up to four slices of one. A thickness of more slices than that is the whole slab's."""


@dataclass(frozen=True)
class Header:
    """Statements, not yet judged: `calibration.assumptions` decides what to believe. Plain data, so it fits in JSON."""

    source: str = "header"
    """What messages call it, such as 'DICOM header' or 'BIDS sidecar'."""
    modality: str = ""
    """DICOM's code: 'CT', 'MR', 'PT' and so on."""
    acquisition_type: str = ""
    """The acquisition type of an MRI: '2D' or '3D'.

    It describes the acquisition, even if the volume is a later `derivation`.
    """
    thickness: float | None = None
    """The thickness of the slices, in mm along `slice_axis`; along the grid's thick axis if that is None."""
    patient: str = ""
    """Equal for scans of one patient, and empty if unknown. It is a hash, and is never shown or stored."""
    slice_axis: int | None = None
    """The array axis across the slices: 0 for k, 1 for j, 2 for i. It need not be the one with the widest spacing."""
    sampled_band: tuple[float, float, float] | None = None
    """[k, j, i]: the share of each axis's Nyquist band that an MRI acquired. 1 if not zero-filled, 0 if not stated."""
    derivation: str = ""
    """'reformat' for slices cut from another volume, 'projection' for a MIP and its kin, and otherwise empty."""
    is_phase: bool = False
    """Whether the values are the angles of a complex MRI, in any unit."""
    sequence: str = ""
    """The sequence of an MRI.

    DICOM's codes for the scanning sequence, sorted and joined by underscores, such as 'IR_SE'.
    """
    echo_time: float | None = None
    """In ms, as are the repetition and inversion times."""
    repetition_time: float | None = None
    inversion_time: float | None = None
    flip_angle: float | None = None
    """In degrees."""
    body_part: str = ""
    """In upper case, such as 'PROSTATE'."""

    def __post_init__(self) -> None:
        if self.sampled_band is not None:  # JSON gives a list
            object.__setattr__(self, "sampled_band", tuple(self.sampled_band))

    @classmethod
    def from_fields(cls, source: str, field: Callable[[str], Any], slice_spacing: float | None = None) -> Header:
        """The header of DICOM slices stacked along k, `slice_spacing` mm apart.

        `field` gives the value for a DICOM keyword, or None. Several values come as a list, or joined by backslashes.
        """
        stated = Fields(field)
        modality, patient = stated.word("Modality"), str(field("PatientID") or "").strip()
        kinds = stated.words("FrameType") or stated.words("ImageType")
        derivation = _derivation([*kinds, stated.word("VolumeBasedCalculationTechnique")])
        may_be_mri = modality in ("MR", "")
        return cls(
            source,
            "PT" if modality == "PET" else modality,
            stated.word("MRAcquisitionType"),
            stated.number("SliceThickness") or None,
            patient and hashlib.sha256(patient.encode()).hexdigest(),
            slice_axis=0,
            sampled_band=_sampled_band(stated, slice_spacing) if may_be_mri and not derivation else None,
            derivation=derivation,
            is_phase=may_be_mri and _is_phase(stated.word("ComplexImageComponent"), kinds),
            sequence="_".join(sorted(set(re.findall("[A-Z]+", " ".join(stated.words("ScanningSequence")))))),
            echo_time=stated.number("EchoTime") or None,
            repetition_time=stated.number("RepetitionTime") or None,
            inversion_time=stated.number("InversionTime") or None,
            flip_angle=stated.number("FlipAngle") or None,
            body_part=stated.word("BodyPartExamined"),
        )


@dataclass(frozen=True)
class Fields:
    """A header's values by keyword, as text or numbers, whichever way its format holds them."""

    get: Callable[[str], Any]

    def words(self, keyword: str) -> list[str]:
        """In upper case."""
        value = self.get(keyword)
        is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        values = [] if value is None else value if is_list else str(value).split("\\")
        words = [str(one).strip().upper() for one in values]
        return words if any(words) else []

    def word(self, keyword: str) -> str:
        return next(iter(self.words(keyword)), "")

    def numbers(self, keyword: str, count: int) -> list[float]:
        """Zeros unless there are exactly `count` finite numbers."""
        try:
            numbers = list(map(float, self.words(keyword)))
        except ValueError:
            numbers = []
        return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else [0.0] * count

    def number(self, keyword: str) -> float:
        """Zero unless it is positive."""
        return max(self.numbers(keyword, 1)[0], 0.0)


def _derivation(kinds: list[str]) -> str:
    words = set(re.split("[^A-Z0-9]+", " ".join(kinds)))
    return "projection" if words & _PROJECTIONS else "reformat" if words & _REFORMATS else ""


def _is_phase(component: str, kinds: list[str]) -> bool:
    if component not in ("", "MIXED"):
        return component == "PHASE"
    return bool(_PHASES.intersection(kinds)) and not _NOT_PHASES.intersection(kinds)


def _sampled_band(stated: Fields, slice_spacing: float | None) -> tuple[float, float, float] | None:
    along_j, along_i = _band_in_plane(stated)
    along_k = float(stated.word("MRAcquisitionType") == "2D")  # slices that are excited one by one have no k-space
    spacing, thickness = slice_spacing or stated.number("SpacingBetweenSlices"), stated.number("SliceThickness")
    # GE and Philips state the acquired thickness of interpolated slices. Siemens states their spacing, and so nothing.
    if stated.word("MRAcquisitionType") == "3D" and spacing and 1.05 < thickness / spacing < _MOST_INTERPOLATED_SLICES:
        along_k = spacing / thickness
    k, j, i = (round(min(share, 1.0), 4) for share in (along_k, along_j, along_i))
    return (k, j, i) if k or j or i else None


def _band_in_plane(stated: Fields) -> tuple[float, float]:
    """Along j and i: the image's pixel over the acquired one, which is the field of view over the lines."""
    frequency_i, frequency_j, phase_i, phase_j = stated.numbers("AcquisitionMatrix", 4)
    read_lines = max(frequency_i, frequency_j) or stated.number("MRAcquisitionFrequencyEncodingSteps")
    phase_lines = max(phase_i, phase_j) or stated.number("MRAcquisitionPhaseEncodingStepsInPlane")
    direction = stated.word("InPlanePhaseEncodingDirection") or ("ROW" if phase_i else "COL" if phase_j else "")
    pixel = [size or 1.0 for size in stated.numbers("PixelSpacing", 2)]
    extent = [stated.number("Rows") * pixel[0], stated.number("Columns") * pixel[1]]
    if direction not in ("ROW", "COL", "COLUMN") or min(extent) <= 0:
        return 0.0, 0.0
    phase = int(direction == "ROW")
    read_view, phase_view = extent[1 - phase], extent[phase]
    # A rectangular field of view may be padded to a square image. GE then counts the lines as if it were square too.
    ratio = stated.number("PercentPhaseFieldOfView") / 100
    if ratio and not (stated.word("Manufacturer").startswith("GE") and math.isclose(*extent, rel_tol=0.01)):
        read_view, phase_view = min(read_view, phase_view / ratio), min(phase_view, read_view * ratio)
    shares = read_lines * pixel[1 - phase] / read_view, phase_lines * pixel[phase] / phase_view
    return (shares[0], shares[1]) if phase else (shares[1], shares[0])
