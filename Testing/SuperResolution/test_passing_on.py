"""A result as DICOM, and its report as a file."""

import json

import numpy as np
import pydicom
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib import io
from Testing.host.dicom_import import load_series
from Testing.host.series import write_series

PATIENT = {"PatientName": "Müller^Test", "PatientBirthDate": "19500102", "AccessionNumber": "A77"}


@pytest.fixture
def made(user, host, tmp_path):
    """The first slice of a tilted MRI, and its result."""
    fields = {
        "Modality": "MR",
        "EchoTime": 90,
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "SpecificCharacterSet": "ISO_IR 100",
    }
    files = write_series(tmp_path / "series", tilt_degrees=20, **fields, **PATIENT)
    user.pick("input1Selector", load_series(host, files))
    user.pick("methodBox", "Edge")
    return pydicom.dcmread(files[0]), user.run("applyButton")


def export(user, host, folder):
    host.chosen_path = str(folder)
    user.click("exportFolderButton")
    return pydicom.dcmread(min(max(folder.glob("SuperResolution*")).iterdir()))


def test_the_export_is_a_derived_series_of_the_inputs_study_even_without_the_input(user, host, gui, made, tmp_path):
    source, result = made
    slicer.mrmlScene.RemoveNode(slicer.util.getNode("Series"))
    written = export(user, host, tmp_path)
    assert written.ImageType[:2] == ["DERIVED", "SECONDARY"] and not written.get("StudyDescription")
    for keyword in (*PATIENT, "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "Modality", "EchoTime"):
        assert written.get(keyword) == source.get(keyword), keyword
    assert written.RelatedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID != written.SeriesInstanceUID
    read = io.read_volume(tmp_path / "SuperResolution1")
    np.testing.assert_array_equal(read.voxels, arrayFromVolume(result))
    np.testing.assert_allclose(read.grid.corners_lps(), gui.geometry.own_grid(result).corners_lps(), atol=1e-3)
    assert export(user, host, tmp_path).SeriesInstanceUID != written.SeriesInstanceUID


def test_without_the_inputs_files_it_is_still_filed_under_its_patient_and_study(user, host, made, tmp_path):
    host.dicom_files.clear()
    written = export(user, host, tmp_path)
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "Modality"):
        assert written.get(keyword) == made[0].get(keyword), keyword
    assert written.ImageType[0] == "DERIVED"


def test_a_result_that_was_given_another_patient_holds_nothing_of_the_first(user, host, made, tmp_path):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Case 1")
    hierarchy.SetItemAttribute(patient, "DICOM.PatientName", "Case 1")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(made[1]), hierarchy.CreateStudyItem(patient, "Study"))
    written = export(user, host, tmp_path)
    assert written.PatientName == "Case 1" and written.Modality == "MR"
    assert not any(value in str(written) for value in (*PATIENT.values(), made[0].StudyInstanceUID))


def test_a_folder_that_cannot_be_written_is_named(user, host, made, tmp_path):
    (tmp_path / "file").write_text("")
    host.chosen_path = str(tmp_path / "file")
    user.click("exportFolderButton")
    assert user.reads("failureLabel").startswith("Nothing was written: ")


def test_the_report_is_saved_as_text_or_as_the_record_without_names(user, host, head, reopen, tmp_path):
    user.run("applyButton")
    reopen()
    for name in ("report.txt", "report.json"):
        host.chosen_path = str(tmp_path / name)
        user.click("saveReportButton")
    text, record = ((tmp_path / name).read_text(encoding="utf-8") for name in ("report.txt", "report.json"))
    assert text.startswith("Head sharp: 28 ") and user.reads("reportLabel") in text
    assert json.loads(record)["methods_sentence"] in text and "Head" not in record
    assert json.loads(record)["output"]["size"] == [28, 36, 32]
