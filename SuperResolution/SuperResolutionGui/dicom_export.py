"""A result as a derived DICOM series, through the library's writer. Slicer's own files any volume as an original."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import ctk
import slicer
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import dicom, geometry, scratch, sequences
from .results import Record

_IDENTITY = ("PatientID", "PatientName", "StudyInstanceUID")
_OF_PATIENT_AND_STUDY = (
    *_IDENTITY,
    *("PatientSex", "PatientBirthDate", "PatientComments", "StudyID", "StudyDescription", "StudyDate", "StudyTime"),
)
"""What Slicer's Data module holds."""
EDITABLE = (*_OF_PATIENT_AND_STUDY, "Modality")
"""What its export dialog lets the user change. The modality counts only where the input's files are not at hand."""
_STAND_IN = re.compile(r"No name|No study description|Patient-[\d.]+")
"""What Slicer files in place of an empty attribute."""


def to_folder(result: Any, parent: Path, edits: Mapping[str, str] | None = None) -> Path:
    """Into a new folder within `parent`. `edits` are attributes by keyword, which overrule the Data module's."""
    from SuperResolutionLib import io  # slow to load

    frames = sequences.frames_of(result) or (result,)
    voxels = [slicer.util.arrayFromVolume(frame) for frame in frames]
    stated = {
        key: "" if _STAND_IN.fullmatch(text) else text
        for key, text in {**_filed_under(result), **(edits or {})}.items()
    }
    header, slices = _source_of(result, stated)
    source = io.Source.of(voxels, geometry.own_grid(result), result.GetName(), dicom=header, dicom_slices=slices)
    folder = next(path for number in count(1) if not (path := parent / f"SuperResolution{number}").exists())
    io.write_source(source, f"{folder}/", modality=stated.get("Modality") or None)
    return folder


def to_database(result: Any) -> str:
    """Returns the new series' UID."""
    database = slicer.app.dicomDatabase()
    if database is None or not database.isOpen:
        raise SuperResolutionError(_("Slicer has no DICOM database; create one in the DICOM module"))
    import pydicom

    with scratch.new_folder() as parent:
        files = sorted((folder := to_folder(result, Path(parent))).glob("*.dcm"))
        series = str(pydicom.dcmread(files[0], stop_before_pixels=True).SeriesInstanceUID)
        indexer = ctk.ctkDICOMIndexer()
        indexer.addDirectory(database, str(folder), True)  # this copies the files, and waits until it has
    if len(database.filesForSeries(series)) != len(files):
        raise SuperResolutionError(_("the DICOM database did not take the whole series; check its free disk space"))
    return series


def _filed_under(result: Any) -> dict[str, str]:
    """The attributes of the result's series, study and patient in the Data module, by keyword."""
    hierarchy = slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
    item = hierarchy.GetItemByDataNode(result)
    found: dict[str, str] = {}
    while item and item != hierarchy.GetSceneItemID():
        for keyword in (*EDITABLE, "FrameOfReferenceUID"):
            if hierarchy.HasItemAttribute(item, f"DICOM.{keyword}"):
                found.setdefault(keyword, hierarchy.GetItemAttribute(item, f"DICOM.{keyword}"))
        item = hierarchy.GetItemParent(item)
    return found


def _source_of(result: Any, stated: Mapping[str, str]) -> tuple[Any, Any]:
    """The header that the series derives from, if any, and those of its slices by frame.

    They are the input's own only while the result is filed under the input's patient and study. A user who has given
    it another name must not find the birth date and the accession number in the files.
    """
    import pydicom

    from SuperResolutionLib.io.dicom.geometry import lay_out
    from SuperResolutionLib.io.dicom.stacks import find_stacks

    for stack in find_stacks(dicom.source_files(result, Record.of(result).source)).values():
        if all(_same(stated[key], stack.header.get(key)) for key in _IDENTITY if key in stated):
            for piece in stack.slices:
                piece.header.update({key: stated[key] for key in _edited(stated, piece.header)})
            return stack.header, lay_out(stack, result.GetName()).frames
    header: Any = pydicom.Dataset()
    header.update({key: value for key, value in stated.items() if value and key != "Modality"})
    if not len(header):
        return None, ()
    header.Modality = stated.get("Modality", "")
    header.SpecificCharacterSet = "ISO_IR 192"  # UTF-8, since the user may have typed anything
    return header, ()


def _edited(stated: Mapping[str, str], header: Any) -> list[str]:
    return [key for key in _OF_PATIENT_AND_STUDY if key in stated and not _same(stated[key], header.get(key))]


def _same(filed: str, original: Any) -> bool:
    return filed.strip(" ^") == str(original or "").strip(" ^")
