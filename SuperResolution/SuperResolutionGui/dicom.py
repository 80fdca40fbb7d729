"""What Slicer's DICOM database knows about a volume, and what its DICOM export needs to know about a result."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from SuperResolutionLib.volume.header import Header

_SOURCE = "DICOM header"
_UIDS = "DICOM.instanceUIDs"
_SOURCE_UIDS = "SuperResolution.SourceInstances"
_SHARED_WITH_RESULT = ("DICOM.Modality", "DICOM.FrameOfReferenceUID", "DICOM.Manufacturer", "DICOM.Model")
_DESCRIPTION, _LONGEST_DESCRIPTION = "DICOM.SeriesDescription", 64


def header(volume: Any, slice_spacing: float) -> Header | None:
    """From the volume's first instance; None if it did not come from the database."""
    if not (uids := _instance_uids(volume)):
        return None
    stated = Header.from_fields(_SOURCE, lambda keyword: _first_value(volume, keyword), slice_spacing)
    if len(uids) == 1:
        stated = _multi_frame_header(slicer.app.dicomDatabase().fileForInstance(uids[0]), slice_spacing) or stated
    # A volume that was resampled in place keeps its UIDs, but no longer has the slices that they stand for.
    count = str(len(uids)) if len(uids) > 1 else _first_value(volume, "NumberOfFrames").strip()
    return stated if count == str(volume.GetImageData().GetDimensions()[2]) else as_resampled(stated)


def text(volume: Any, keyword: str) -> str:
    """As the volume's first instance states it; empty if it does not, or if there is none."""
    return _first_value(volume, keyword).strip() if _instance_uids(volume) else ""


def as_resampled(stated: Header) -> Header:
    """What remains true of voxels that are no longer the scanner's."""
    return replace(stated, acquisition_type="", thickness=None, slice_axis=None, sampled_band=None)


def per_slice(volume: Any, keyword: str, count: int) -> np.ndarray | None:
    """[slice, count] numbers, if each of the volume's slices is an instance that states them."""
    if len(uids := _instance_uids(volume)) != volume.GetImageData().GetDimensions()[2]:
        return None
    return _numbers(_values(uids, keyword, volume.GetMTime()), count)


def orientation(volume: Any) -> np.ndarray | None:
    """[2, 3]: the directions of i and j."""
    numbers = _numbers((_first_value(volume, "ImageOrientationPatient"),), 6)
    if numbers is None or not (lengths := np.linalg.norm(numbers.reshape(2, 3), axis=1, keepdims=True)).all():
        return None
    return numbers.reshape(2, 3) / lengths  # as DICOM rounds them, they are not quite of unit length


def holds_its_file(volume: Any, k: int) -> bool:
    """Whether a slice still has its file's voxels. Hardening a transform can resample a volume on the same grid."""
    path = slicer.app.dicomDatabase().fileForInstance(_instance_uids(volume)[k])
    stored, held = _pixels(path), slicer.util.arrayFromVolume(volume)[k]
    return stored is not None and stored.size == held.size and np.allclose(stored.reshape(held.shape), held, rtol=1e-4)


def are_of_one_study(first: Any, second: Any) -> bool:
    return bool(study := text(first, "StudyInstanceUID")) and study == text(second, "StudyInstanceUID")


def source_files(result: Any, source: Any) -> list[Path]:
    """The files of the series that a result was made from; none unless the database has them all.

    Results of release 0.2.0 and before know them only through `source`, their input, which may be None.
    """
    database = slicer.app.dicomDatabase()
    uids = result.GetAttribute(_SOURCE_UIDS) or (source and source.GetAttribute(_UIDS)) or ""
    if database is None or not database.isOpen:
        return []
    files = [Path(database.fileForInstance(uid)) for uid in uids.split()]
    return files if all(file.is_file() for file in files) else []


def put_beside(node: Any, sibling: Any) -> None:
    """In the same study or folder of the Data module."""
    hierarchy = slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
    if (item := hierarchy.GetItemByDataNode(node)) and (other := hierarchy.GetItemByDataNode(sibling)):
        hierarchy.SetItemParent(item, hierarchy.GetItemParent(other))


def file_beside(node: Any, source: Any) -> None:
    """Make `node` a new series in the study of `source`, which is where Slicer's DICOM export takes its tags from."""
    node.RemoveAttribute(_UIDS)  # a replaced volume is no longer that series
    node.SetAttribute(_SOURCE_UIDS, source.GetAttribute(_UIDS) or source.GetAttribute(_SOURCE_UIDS))
    hierarchy = slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene)
    item, sibling = hierarchy.GetItemByDataNode(node), hierarchy.GetItemByDataNode(source)
    if not (item and sibling):  # hidden nodes have none
        return
    put_beside(node, source)
    for name in hierarchy.GetItemAttributeNames(item):
        if name.startswith("DICOM."):
            hierarchy.RemoveItemAttribute(item, name)
    for name in hierarchy.GetItemUIDNames(item):
        hierarchy.RemoveItemUID(item, name)
    for name in _SHARED_WITH_RESULT:  # without them, an MRI would be exported as a CT in a space of its own
        if value := hierarchy.GetItemAttribute(sibling, name):
            hierarchy.SetItemAttribute(item, name, value)
    description = f"Super-resolution estimate: {hierarchy.GetItemAttribute(sibling, _DESCRIPTION)}"
    hierarchy.SetItemAttribute(item, _DESCRIPTION, description[:_LONGEST_DESCRIPTION].rstrip(": "))


def _instance_uids(volume: Any) -> tuple[str, ...]:
    database = slicer.app.dicomDatabase()
    return tuple((volume.GetAttribute(_UIDS) or "").split()) if database is not None and database.isOpen else ()


def _first_value(volume: Any, keyword: str) -> str:
    return _values(_instance_uids(volume)[:1], keyword, volume.GetMTime())[0]


@lru_cache(maxsize=64)
def _values(uids: tuple[str, ...], keyword: str, _modified: int) -> tuple[str, ...]:
    """The panel asks after every keystroke, so the answer is kept until the volume changes."""
    import pydicom

    tag = "{:04X},{:04X}".format(*divmod(pydicom.datadict.tag_for_keyword(keyword) or 0, 0x10000))
    return tuple(slicer.app.dicomDatabase().instanceValue(uid, tag) for uid in uids)


def _numbers(texts: tuple[str, ...], count: int) -> np.ndarray | None:
    try:
        numbers = np.array([text.split("\\") for text in texts], np.float64).reshape(len(texts), count)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


@lru_cache(maxsize=8)
def _multi_frame_header(path: str, slice_spacing: float) -> Header | None:
    """An enhanced file states its thickness in a nested group, where the database does not look."""
    from SuperResolutionLib.io.dicom.stacks import find_stacks

    stacks = find_stacks([Path(path)]) if Path(path).is_file() else {}
    return next((Header.from_fields(_SOURCE, stack.slices[0].get, slice_spacing) for stack in stacks.values()), None)


@lru_cache(maxsize=8)
def _pixels(path: str) -> np.ndarray | None:
    import SimpleITK as sitk  # it decodes and rescales as Slicer's loader does

    try:
        return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
    except RuntimeError:
        return None
