"""The entry that Export to DICOM, in Slicer's Data module, offers first for a result."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import slicer
from DICOMLib import DICOMPlugin
from slicer.i18n import tr as _

from SuperResolutionLib.errors import SuperResolutionError

from . import dicom_export
from .results import METHOD_ATTRIBUTE

_NAME = "SuperResolution"
_CONFIDENCE = 0.9
"""Slicer's exporter of scalar volumes states 0.5."""
_STAGING = "DICOMExportTemp_"
"""How the folder begins through which the dialog exports to the database."""


def register() -> None:
    vars(slicer.modules).setdefault("dicomPlugins", {})[_NAME] = ExportPlugin


class ExportPlugin(DICOMPlugin):
    def __init__(self) -> None:
        super().__init__()
        self.loadType = _("Super-resolution estimate")

    def examineForExport(self, item: int) -> list[Any]:
        node = _node_of(item)
        if node is None or not node.IsA("vtkMRMLVolumeNode") or node.GetAttribute(METHOD_ATTRIBUTE) is None:
            return []
        exportable = slicer.qSlicerDICOMExportable()
        exportable.name, exportable.pluginClass, exportable.confidence = self.loadType, _NAME, _CONFIDENCE
        exportable.tooltip = _("Writes a series that is marked as derived, and refers to the one that it was made from")
        exportable.subjectHierarchyItemID = item
        exportable.setTag("Modality", "")
        return [exportable]

    def export(self, exportables: list[Any]) -> str:
        """Returns what went wrong, or nothing."""
        for exportable in exportables:
            parent = Path(exportable.directory)
            edits = {keyword: exportable.tag(keyword) for keyword in dicom_export.EDITABLE}
            try:
                folder = dicom_export.to_folder(_node_of(exportable.subjectHierarchyItemID), parent, edits)
            except (SuperResolutionError, OSError) as error:
                return str(error)
            if parent.name.startswith(_STAGING):  # the dialog deletes that folder's files, but no folder within it
                for file in list(folder.iterdir()):
                    file.rename(parent / f"{exportable.subjectHierarchyItemID}-{file.name}")
                folder.rmdir()
        return ""


def _node_of(item: int) -> Any:
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(slicer.mrmlScene).GetItemDataNode(item)
