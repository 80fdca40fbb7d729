"""What a standardised uptake value (SUV) is computed from, between DICOM's attributes and BIDS's fields."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pydicom
from pydicom.valuerep import DA, DT, TM, format_number_as_ds

from ...volume.header import Fields
from .conformance import PET
from .slices import Slice, private_value

_PHILIPS = (0x7053, "Philips PET Private Group")
_PHILIPS_FACTORS = {0x00: "PhilipsSUVScaleFactor", 0x09: "PhilipsActivityConcentrationScaleFactor"}
"""They turn rescaled counts into SUV and into Bq/mL, so they hold for any grid and any new rescale."""
_SCAN_STARTS = ((0x0009, 0x0D, "GEMS_PETD_01"), (0x0071, 0x22, "SIEMENS MED PT"))
"""Where these makers state the time to which decay was corrected, since processing may overwrite the series' time."""
_UNITS = {"BQML": "Bq/mL", "GML": "g/mL"}
_BECQUERELS = {"BQ": 1.0, "KBQ": 1e3, "MBQ": 1e6, "GBQ": 1e9, "NCI": 37.0, "UCI": 3.7e4, "MCI": 3.7e7}
_HALF_LIVES = {"C11": 1221, "N13": 597.9, "O15": 122.24, "F18": 6586.2, "CU64": 45720, "GA68": 4063, "ZR89": 282280}
"""In seconds. BIDS names the nuclide, and has no field for this."""
_HOUR, _DAY = 3600, 86400


def copy_private_suv_attributes(source: Any, dataset: Any) -> None:
    for element in _PHILIPS_FACTORS:
        if factor := _philips_factor(source, element):
            dataset.private_block(*_PHILIPS, create=True).add_new(element, "DS", format_number_as_ds(factor))
    for group, element, block in _SCAN_STARTS:
        if start := _moment(private_value(source, group, element, block)):
            dataset.private_block(group, block, create=True).add_new(element, "DT", f"{start:%Y%m%d%H%M%S.%f}")


def pet_fields(frames: Sequence[Sequence[Slice]]) -> dict[str, Any]:
    """Times are in seconds from the injection, so no date is needed. What is not stated is None."""
    first = frames[0][0]
    stated, drug = Fields(first.get), (first.get("RadiopharmaceuticalInformationSequence") or [pydicom.Dataset()])[0]
    dose, correction = Fields(drug.get).number("RadionuclideTotalDose"), stated.word("DecayCorrection")
    nuclide = (drug.get("RadionuclideCodeSequence") or [pydicom.Dataset()])[0].get("CodeMeaning")
    fields = {
        "Units": _UNITS.get(stated.word("Units"), stated.word("Units")),
        "SUVType": stated.word("SUVType"),
        "BodyWeight": stated.number("PatientWeight") or None,
        "TracerName": drug.get("Radiopharmaceutical"),
        "TracerRadionuclide": nuclide,
        "RadionuclideHalfLife": Fields(drug.get).number("RadionuclideHalfLife") or None,
        # PET states it in Bq and SPECT in MBq, but makers mix them up, and no dose is near 10 kBq or 10,000 MBq.
        "InjectedRadioactivity": (dose / 1e6 if dose > 1e4 else dose) or None,
        "InjectedRadioactivityUnits": "MBq" if dose else None,
        "ImageDecayCorrected": correction != "NONE" if correction else None,
        **{name: _philips_factor(first.header, element) or None for element, name in _PHILIPS_FACTORS.items()},
    }
    if all(durations := [float(frame[0].get("ActualFrameDuration", 0)) / 1000 for frame in frames]):
        fields["FrameDuration"] = durations
    starts = [min(filter(None, map(_acquired, frame)), default=None) for frame in frames]
    series = _moment(first.get("SeriesTime"), first.get("SeriesDate", "20000101"))
    if (scan_start := starts[0] or series) is None or (injected := _injection(drug, scan_start)) is None:
        return fields
    fields |= {"TimeZero": f"{injected:%H:%M:%S}", "InjectionStart": 0}
    fields["ScanStart"] = (scan_start - injected).total_seconds()
    if all(starts):
        fields["FrameTimesStart"] = [(start - injected).total_seconds() for start in starts if start]
    if correction in ("START", "ADMIN"):
        reference = _decay_reference(first.header, series, scan_start) if correction == "START" else injected
        fields["ImageDecayCorrectionTime"] = (reference - injected).total_seconds()
    return fields


def becquerels_per_value(fields: Mapping[str, Any]) -> float | None:
    """The factor to becquerels of an image in a unit of activity per millilitre."""
    activity, _, volume = Fields(fields.get).word("Units").replace("BQML", "BQ/ML").partition("/")
    return _BECQUERELS.get(activity) if volume in ("ML", "CC", "CM3", "CM^3") else None


def describe_pet(dataset: Any, fields: Mapping[str, Any], frame: int, frame_count: int) -> None:
    """Make `dataset` one frame of a PET series in Bq/mL if its unit allows. A sidecar has no date, so it is today's."""
    stated, drug = Fields(fields.get), pydicom.Dataset()

    def of_frame(keyword: str) -> float:
        return stated.numbers(keyword, frame_count)[frame]

    dataset.SOPClassUID, dataset.CountsSource = PET, "EMISSION"
    dataset.SeriesType = ["DYNAMIC" if frame_count > 1 else "STATIC", "IMAGE"]
    other_units = {"G/ML": "GML", "SUV": "GML", "GML": "GML", "CNTS": "CNTS", "CPS": "CPS", "PROPCNTS": "PROPCNTS"}
    dataset.Units = "BQML" if becquerels_per_value(fields) else other_units.get(stated.word("Units"), "NONE")
    for element, name in _PHILIPS_FACTORS.items():
        if stated.number(name):
            dataset.private_block(*_PHILIPS, create=True).add_new(element, "DS", f"{stated.number(name):.9g}")
    nuclide = "".join(re.findall("[A-Z]", word := stated.word("TracerRadionuclide")) + re.findall("[0-9]", word))
    half_life = stated.number("RadionuclideHalfLife") or _HALF_LIVES.get(nuclide)
    dose = stated.number("InjectedRadioactivity") * _BECQUERELS.get(stated.word("InjectedRadioactivityUnits"), 0)
    for target, keyword, value in (
        (dataset, "PatientWeight", stated.number("BodyWeight") or stated.number("PatientWeight")),
        (drug, "RadionuclideTotalDose", dose or stated.number("RadionuclideTotalDose")),
        (drug, "RadionuclideHalfLife", half_life),
    ):
        if value:
            setattr(target, keyword, f"{value:.9g}")
    drug.RadionuclideCodeSequence, dataset.RadiopharmaceuticalInformationSequence = [], [drug]

    zero = _moment(stated.word("TimeZero").replace(":", "") or "00", f"{datetime.date.today():%Y%m%d}")
    injection, reference = (stated.numbers(key, 1)[0] for key in ("InjectionStart", "ImageDecayCorrectionTime"))
    is_corrected = fields.get("ImageDecayCorrected", stated.word("DecayCorrection") in ("START", "ADMIN")) is True
    to_injection = stated.word("DecayCorrection") == "ADMIN" or ("InjectionStart" in fields and reference == injection)
    dataset.DecayCorrection = "NONE" if not is_corrected else "ADMIN" if to_injection else "START"
    first_start = stated.numbers("FrameTimesStart", frame_count)[0]
    series_start = reference if dataset.DecayCorrection == "START" else first_start
    middle = of_frame("FrameTimesStart") + of_frame("FrameDuration") / 2
    dataset.FrameReferenceTime = f"{1000 * (middle - series_start):.9g}"
    dataset.ActualFrameDuration = round(1000 * of_frame("FrameDuration")) or None
    if is_corrected:
        computed = 2 ** min((middle - reference) / half_life, 100) if half_life else 1
        dataset.DecayFactor = f"{of_frame('DecayCorrectionFactor') or of_frame('DecayFactor') or computed:.9g}"

    def at(seconds: float) -> tuple[str, str]:
        moment = (zero or datetime.datetime.now()) + datetime.timedelta(seconds=seconds)
        return f"{moment:%Y%m%d}", f"{moment:%H%M%S.%f}"

    dataset.SeriesDate, dataset.SeriesTime = at(series_start)
    dataset.AcquisitionDate, dataset.AcquisitionTime = at(of_frame("FrameTimesStart"))
    if zero and "InjectionStart" in fields:
        day, time = at(injection)
        drug.RadiopharmaceuticalStartTime, drug.RadiopharmaceuticalStartDateTime = time, day + time


def _philips_factor(header: Any, element: int) -> float:
    """Anonymisers often keep the factor and drop the name of its block, and then its value comes as bytes."""
    value = private_value(header, _PHILIPS[0], element, _PHILIPS[1])
    if value is None and (tag := (_PHILIPS[0], 0x1000 + element)) in header and (_PHILIPS[0], 0x10) not in header:
        value = header[tag].value
    text = value.decode("ascii", "replace").strip("\0") if isinstance(value, bytes) else value
    return Fields({"factor": text}.get).number("factor")


def _moment(time: Any, date: Any = None) -> datetime.datetime | None:
    """From DICOM's time and date, or from its date-time alone. Local, as the other times of a series are."""
    with suppress(ValueError, TypeError, AttributeError):
        text = time.decode("ascii").strip("\0 ") if isinstance(time, bytes) else time
        moment: Any = DT(text) if date is None else datetime.datetime.combine(DA(date), TM(text))  # type: ignore[arg-type]
        return datetime.datetime.combine(moment.date(), moment.time())
    return None


def _acquired(piece: Slice) -> datetime.datetime | None:
    day = piece.get("AcquisitionDate") or piece.get("SeriesDate", "20000101")
    return _moment(piece.get("AcquisitionTime"), day) or _moment(piece.get("AcquisitionDateTime"))


def _on_the_day_of(moment: datetime.datetime, scan_start: datetime.datetime, lead: float) -> datetime.datetime:
    """The same time of day, within the 24 hours that end `lead` seconds after the scan's start."""
    earlier = ((scan_start - moment).total_seconds() + lead) % _DAY - lead
    return scan_start - datetime.timedelta(seconds=earlier)


def _injection(drug: Any, scan_start: datetime.datetime) -> datetime.datetime | None:
    """Anonymisers shift some dates and not others, so the date counts only if it puts the injection near the scan."""
    dated = _moment(drug.get("RadiopharmaceuticalStartDateTime"))
    if dated and -_HOUR <= (scan_start - dated).total_seconds() < 14 * _DAY:
        return dated
    time = dated or _moment(drug.get("RadiopharmaceuticalStartTime"), "20000101")
    return time and _on_the_day_of(time, scan_start, _HOUR)


def _decay_reference(header: Any, series: datetime.datetime | None, scan_start: datetime.datetime) -> datetime.datetime:
    """The series' time, unless processing has overwritten it with one after the scan's start."""
    if series and series <= scan_start:
        return series
    stated = next(filter(None, (_moment(private_value(header, *place)) for place in _SCAN_STARTS)), None)
    return _on_the_day_of(stated, scan_start, _DAY / 2) if stated else scan_start
