"""Scans, loaded through the application's own readers."""

from pathlib import Path
from unittest import mock

import slicer
import vtk
from DICOMLib import DICOMUtils
from person import settle


class _ZeroedImage(vtk.vtkImageData):
    """Slicer's loader shows its acquisition transform before filling it. What memory held can crash Slicer."""

    def AllocateScalars(self, *arguments):
        super().AllocateScalars(*arguments)
        self.GetPointData().GetScalars().Fill(0)


def small_head(axis=0, name="Head", scale=1, ratio=4):
    """28 x 36 x 32 mm in slices of `ratio` mm, read from a file."""
    from SuperResolutionGui.geometry import ijk_to_ras

    from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan

    scan = thick_slice_scan(make_phantom((32, 36, 28)), ratio, axis)
    node, path = slicer.vtkMRMLScalarVolumeNode(), f"{slicer.app.temporaryPath}/{name}.nrrd"
    slicer.util.updateVolumeFromArray(node, scale * scan.voxels)
    node.SetIJKToRASMatrix(ijk_to_ras(scan.grid))
    storage = slicer.vtkMRMLVolumeArchetypeStorageNode()
    storage.SetFileName(path)
    assert storage.WriteData(node)
    loaded = slicer.util.loadVolume(path)
    settle()
    return loaded


def dicom_series(folder, corrected=True):
    """Imported into a database of the tests' own, never the user's, and loaded as the DICOM module does."""
    database = Path(slicer.app.temporaryPath, "database")
    if Path(slicer.dicomDatabase.databaseFilename).parent != database:
        assert DICOMUtils.openTemporaryDatabase(str(database)) is not None
    DICOMUtils.importDicom(str(folder))
    series = slicer.dicomDatabase.seriesForFile(str(next(path for path in Path(folder).rglob("*") if path.is_file())))
    setting = "DICOM/ScalarVolume/AcquisitionGeometryRegularization"
    slicer.app.userSettings().setValue(setting, "transform" if corrected else "none")
    with mock.patch.object(vtk, "vtkImageData", _ZeroedImage):
        nodes = map(slicer.mrmlScene.GetNodeByID, DICOMUtils.loadSeriesByUID([series]))
    slicer.app.userSettings().remove(setting)
    settle()
    return next(node for node in nodes if node.IsA("vtkMRMLVolumeNode"))
