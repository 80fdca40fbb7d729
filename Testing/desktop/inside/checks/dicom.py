"""DICOM series in and out, with tilted and uneven slices."""

from pathlib import Path

import numpy as np
import pydicom
import qt
import scans
import scene
import series
import slicer
from DICOMLib import DICOMUtils
from person import Person, answer_dialog, reopen
from slicer.util import arrayFromVolume
from SuperResolutionGui import geometry


def _uneven_tilted_ball(folder, corrected):
    from scipy import ndimage

    person = Person()
    series.write_series(Path(folder, "series"), tilt_degrees=20)
    source = scans.dicom_series(Path(folder, "series"), corrected)
    assert (source.GetParentTransformNode() is not None) == corrected
    for _ in range(2):
        assert "slices 3.19 to 6.39 mm thick" in person.reads("inputLabel"), person.reads("inputLabel")
        result = person.run()
        assert result.GetParentTransformNode() is None
        centre = geometry.own_grid(result).to_lps(ndimage.center_of_mass(arrayFromVolume(result) > 500))
        np.testing.assert_allclose(centre, series.BALL_LPS, atol=0.5)
        reopen(folder)


def uneven_tilted_dicom_lands_where_the_anatomy_is(folder):
    _uneven_tilted_ball(folder, corrected=True)


def so_it_does_when_slicer_is_set_not_to_correct_it(folder):
    _uneven_tilted_ball(folder, corrected=False)


def two_patients_are_not_merged(folder):
    person = Person()
    for name in ("one", "another"):
        series.write_series(Path(folder, name), range(0, 40, 4), PatientID=name)
        node = scans.dicom_series(Path(folder, name))
    person.pick("input2Selector", node)
    assert "different patients" in person.reads("problemLabel") and not person.ui.applyButton.enabled


def _export_in_the_data_modules_dialog(result, folder=None):
    """With the exporter that it offers first; to the database unless there is a folder."""

    def export():
        dialog = qt.QApplication.activeModalWidget()
        slicer.util.findChild(dialog, "ExportToFolderCheckBox").checked = folder is not None
        slicer.util.findChild(dialog, "PathLineEdit_OutputFolder").currentPath = str(folder or "")
        answer_dialog("OK")
        slicer.util.findChild(dialog, "ExportButton").click()
        dialog.reject()  # it stays open if the export failed

    dialog = slicer.qSlicerDICOMExportDialog()
    dialog.setMRMLScene(slicer.mrmlScene)
    qt.QTimer.singleShot(1000, export)
    dialog.execDialog(slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByDataNode(result))


def the_result_exports_as_a_derived_series_of_the_same_study(folder):
    person, exported = Person(), Path(folder, "exported")
    fields = {"Modality": "MR", "PatientID": "exported", "AccessionNumber": "A77"}
    source = pydicom.dcmread(series.write_series(Path(folder, "series"), tilt_degrees=20, **fields)[0])
    scans.dicom_series(Path(folder, "series"))
    result = person.run()
    exported.mkdir()
    _export_in_the_data_modules_dialog(result, exported)

    slices = [pydicom.dcmread(path) for path in sorted(exported.rglob("*.dcm"))]
    for keyword in (*fields, "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert {str(piece.get(keyword)) for piece in slices} == {str(source.get(keyword))}, keyword
    assert slices[0].SeriesInstanceUID != source.SeriesInstanceUID and slices[0].ImageType[0] == "DERIVED"
    assert slices[0].SeriesDescription == "Super-resolution Ball"
    np.testing.assert_array_equal([piece.pixel_array for piece in slices], arrayFromVolume(result))
    places = geometry.own_grid(result).to_lps(np.outer(range(len(slices)), (1, 0, 0)))
    np.testing.assert_allclose([piece.ImagePositionPatient for piece in slices], places, atol=1e-3)

    person.click("exportDatabaseButton")
    assert "Added the series" in person.reads("statusLabel"), person.reads("failureLabel")
    _export_in_the_data_modules_dialog(result)
    added = set(slicer.dicomDatabase.seriesForStudy(source.StudyInstanceUID)) - {source.SeriesInstanceUID}
    assert len(added) == 2 and not list(Path(slicer.app.temporaryPath).glob("DICOMExportTemp*"))
    for loaded in map(slicer.mrmlScene.GetNodeByID, DICOMUtils.loadSeriesByUID(list(added))):
        np.testing.assert_array_equal(arrayFromVolume(loaded), arrayFromVolume(result))
        np.testing.assert_allclose(scene.world_bounds(loaded), scene.world_bounds(result), atol=0.01)


def a_tilted_scans_result_measures_rightly_and_survives_nifti(folder):
    from SegmentStatistics import SegmentStatisticsLogic

    person = Person()
    series.write_series(Path(folder, "series"), range(0, 50, 2), tilt_degrees=30)
    scans.dicom_series(Path(folder, "series"))
    result, statistics = person.run(), SegmentStatisticsLogic()
    ball = scene.add_segmentation(result, {"Ball": arrayFromVolume(result) > 500})
    statistics.getParameterNode().SetParameter("Segmentation", ball.GetID())
    statistics.computeStatistics()
    measured = statistics.getStatistics()["id0", "LabelmapSegmentStatisticsPlugin.volume_mm3"]
    voxel_mm3 = abs(np.linalg.det(geometry.own_grid(result).index_to_lps))
    np.testing.assert_allclose(measured, (arrayFromVolume(result) > 500).sum() * voxel_mm3, rtol=1e-6)
    assert slicer.util.saveNode(result, f"{folder}/sharp.nii.gz")
    saved = geometry.own_grid(slicer.util.loadVolume(f"{folder}/sharp.nii.gz"))
    np.testing.assert_allclose(saved.corners_lps(), geometry.own_grid(result).corners_lps(), atol=0.01)


def the_first_tilted_series_is_described_as_it_is(folder):
    person = Person()
    series.write_series(Path(folder, "series"), tilt_degrees=20)
    scans.dicom_series(Path(folder, "series"))
    assert " 10 voxels of " in person.reads("inputLabel"), person.reads("inputLabel")
    assert not person.reads("notesLabel"), person.reads("notesLabel")
