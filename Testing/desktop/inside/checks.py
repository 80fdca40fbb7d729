"""Each public function here is one test. They share one application, and each is given an empty folder."""

import gc
import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pydicom
import qt
import scans
import scene
import series
import slicer
import vtk
from DICOMLib import DICOMUtils
from person import Person, answer_dialog, layers, picture, press, settle, wait_until
from slicer.util import arrayFromVolume
from SuperResolutionGui import geometry, interpreter, torch_build
from SuperResolutionGui.worker_process import shared_worker

from SuperResolutionLib.worker import old_numpy


def _reopen(folder):
    path = f"{folder}/scene.mrb"
    assert slicer.util.saveScene(path)
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(path)
    settle()


def a_loaded_scan_is_selected_and_made_sharp_without_torch_in_slicer(folder):
    person = Person()
    head = scans.small_head()
    assert person.ui.input1Selector.currentNode() is head
    result = person.run()
    assert arrayFromVolume(result).shape == (32, 36, 28) and layers() == (result, None)
    np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(head), atol=1e-6)
    assert "torch" not in sys.modules


def loading_a_scene_leaves_its_views_alone(folder):
    person, head = Person(), scans.small_head()
    person.run()
    slicer.util.setSliceViewerLayers(head)
    _reopen(folder)
    person.leave_and_return()
    assert person.ui.resultSelector.currentNode().GetName() == "Head sharp"
    assert layers() == (slicer.util.getNode("Head"), None)


def a_scene_saved_in_compare_opens_in_compare_and_can_leave_it(folder):
    person, _ = Person(), scans.small_head()
    layout = slicer.app.layoutManager().layout
    person.run()
    person.click("compareButton")
    _reopen(folder)
    assert [layers(view)[0].GetName() for view in ("Red", "Red+")] == ["Head", "Head sharp"]
    assert person.ui.compareButton.checked
    person.click("compareButton")
    assert slicer.app.layoutManager().layout == layout


def an_open_list_stays_open_while_the_panel_refreshes(folder):
    person, head = Person(), scans.small_head()
    scans.small_head(name="Other")
    (box,) = slicer.util.findChildren(person.reach("input1Selector"), className="ctkComboBox")
    box.showPopup()
    box.view().setCurrentIndex(box.model().index(2, 0, box.rootModelIndex()))  # the mouse is over another item
    head.Modified()
    is_open = box.view().visible
    box.hidePopup()
    assert is_open and person.ui.input1Selector.currentNode() is head


def emptied_weights_are_no_longer_used(folder):
    person, _ = Person(), scans.small_head()
    person.type("weightsEdit", f"{folder}/gone.safetensors")
    assert "no such file" in person.reads("problemLabel")
    person.type("weightsEdit", "")
    person.leave_and_return()
    assert person.ui.weightsEdit.currentPath == "" and person.ui.applyButton.enabled


def no_text_is_clipped_after_returning_to_the_module(folder):
    person, head = Person(), scans.small_head()
    person.leave_and_return()
    person.run()
    person.pick("outputSelector", scans.small_head(name="A volume with a long name, which the caution repeats"))
    head.SetSpacing(1, 1, 1)
    for section in ("mergeSection", "advancedSection"):
        getattr(person.ui, section).collapsed = False
    for _ in range(2):
        settle()
        labels = [label for label in slicer.util.findChildren(person.panel.parent, className="QLabel") if label.visible]
        assert {"reportLabel", "notesLabel"} <= {label.name for label in labels}
        clipped = [
            label.name for label in labels if label.wordWrap and label.height < label.heightForWidth(label.width)
        ]
        assert not clipped, clipped
        person.leave_and_return()


def no_choice_widens_the_panel(folder):
    person, _ = Person(), scans.small_head()
    width = person.panel.parent.width
    for section in slicer.util.findChildren(person.panel.parent, className="ctkCollapsibleButton"):
        section.collapsed = False
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    person.run()
    for choice in ("Enlarge by", "One spacing", "A spacing for each"):
        person.pick("resolutionBox", choice)
        settle()
        assert person.panel.parent.width <= width, (choice, person.panel.parent.width, width)
        assert person.panel.parent.minimumSizeHint.width() <= 340, person.panel.parent.minimumSizeHint


def a_new_region_does_not_tint_the_slices(folder):
    person, _ = Person(), scans.small_head()
    before = picture()
    roi = person.reach("regionSelector").addNode()
    changed = np.abs(picture() - before).max(axis=2) > 0
    np.testing.assert_allclose(roi.GetSize(), (14, 18, 16))
    assert 0 < changed.mean() < 0.05, changed.mean()  # its outline and handles; the box covers a fifth of the view


def the_preview_has_an_outline_that_no_scene_keeps(folder):
    def yellow():
        return int((np.abs(picture() - (255, 255, 0)).max(axis=2) < 30).sum())

    person, _ = Person(), scans.small_head()
    view = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode()
    view.SetFieldOfView(*(2 * size for size in view.GetFieldOfView()))
    assert yellow() == 0
    person.run("previewButton")
    assert yellow() > 200
    _reopen(folder)
    assert yellow() > 200
    person.run()
    assert yellow() == 0


def the_first_job_tells_the_size_and_a_retry_clears_the_failure(folder):
    person, _ = Person(), scans.small_head()
    questions, calls, installed = [], [], old_numpy.installed_version

    def pip_install(arguments):
        calls.append((arguments, person.reads("failureLabel")))
        if len(calls) == 1:
            answer_dialog("Cancel", questions)
            raise subprocess.CalledProcessError(1, "pip")

    with (
        mock.patch.object(old_numpy, "installed_version", lambda name: installed(name) if len(calls) > 1 else None),
        mock.patch.object(torch_build, "_nvidia_cards", list),
        mock.patch.object(slicer.util, "pip_install", pip_install),
    ):
        answer_dialog("OK", questions)
        person.click("applyButton")
        assert "check the network" in person.reads("failureLabel")
        answer_dialog("OK", questions)
        person.run()
    slicer.util.setPythonConsoleVisible(False)
    assert "for the CPU" in questions[0] and "250 MB" in questions[0], questions
    assert calls[1] == (
        ["torch>=2.2", "torchvision", *torch_build.Build(None, 0, torch_build._INDEX + "cpu").pip_options],
        "",
    )


def _start_long_job(person):
    person.pick("methodBox", "INR")
    person.pick("resolutionBox", "Enlarge by")
    person.ui.scaleBox.value = 12
    person.click("applyButton")
    wait_until(lambda: person.panel.task.fraction > 0.02 or not person.panel.busy)
    assert person.panel.busy, person.reads("failureLabel")


def _is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def cancel_ends_the_python_behind_the_launcher(folder):
    person, _ = Person(), scans.small_head()
    _start_long_job(person)
    pid = shared_worker().greeting["pid"]
    person.click("cancelButton")
    assert not _is_alive(pid) and scene.volume_names() == ["Head"]


def cancel_ends_a_wrapped_worker_and_spares_the_process_whose_id_it_tells(folder):
    person, _ = Person(), scans.small_head()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        script = (
            f"import os, sys; open({folder + '/pid'!r}, 'w').write(str(os.getpid())); "
            f"os.getpid = lambda: {bystander.pid}; exec(sys.argv[-1])"
        )
        wrapper = Path(folder, "python in a box")
        wrapper.write_text(f'#!/bin/sh\n{shlex.join([interpreter.current_launch().program, "-c", script])} "$@"\n')
        wrapper.chmod(0o755)
        person.type("pythonEdit", wrapper)
        try:
            _start_long_job(person)
            assert shared_worker().greeting["pid"] == bystander.pid
            person.click("cancelButton")
        finally:
            person.type("pythonEdit", "")
        assert not _is_alive(int(Path(folder, "pid").read_text())) and bystander.poll() is None


def sample_data_gives_three_planes_that_merge(folder):
    Person()
    slicer.util.selectModule("SampleData")
    slicer.util.findChild(slicer.util.getModuleWidget("SampleData").parent, "ThreePlaneHeadPushButton").click()
    person = Person(clear=False)
    assert person.ui.input1Selector.currentNode().GetName() == "Head axial"
    person.pick("input2Selector", slicer.util.getNode("Head coronal"))
    person.pick("input3Selector", slicer.util.getNode("Head sagittal"))
    assert person.run("previewButton").GetSpacing() == (1, 1, 1)
    assert all(f"Head {plane}" in person.reads("reportLabel") for plane in ("axial", "coronal", "sagittal"))


def the_difference_survives_the_save_dialog(folder):
    person, _ = Person(), scans.small_head()
    person.run()
    person.click("differenceButton")
    expected = arrayFromVolume(layers()[1]).copy()
    slicer.mrmlScene.RemoveNode(layers()[1])

    def save():
        dialog = qt.QApplication.activeModalWidget()
        slicer.util.findChild(dialog, "DirectoryButton").directory = folder
        dialog.accept()

    slicer.mrmlScene.SetURL(f"{folder}/scene.mrml")
    slicer.app.ioManager().setDefaultSceneFileType("MRML Scene (.mrml)")  # file by file, which skips hidden nodes
    qt.QTimer.singleShot(500, save)
    assert slicer.util.openSaveDataDialog()
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(f"{folder}/scene.mrml")
    person.click("differenceButton")
    np.testing.assert_array_equal(arrayFromVolume(layers()[1]), expected)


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
        _reopen(folder)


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


def a_finishing_job_leaves_the_segment_editor_alone(folder):
    person, head = Person(), scans.small_head()
    other = scans.small_head(name="Another patient")
    person.pick("labelsSelector", scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100}))
    person.click("applyButton")
    slicer.util.selectModule("SegmentEditor")
    slicer.util.setSliceViewerLayers(other)
    before = picture()
    wait_until(lambda: not person.panel.busy)
    assert layers() == (other, None) and (picture() == before).all()
    assert "Made Head sharp" in slicer.util.mainWindow().statusBar().currentMessage()


def the_result_follows_an_input_that_is_moved_meanwhile(folder):
    person = Person()
    series.write_series(Path(folder, "series"), tilt_degrees=20)
    source = scans.dicom_series(Path(folder, "series"))
    person.click("applyButton")
    motion = scene.move(source.GetParentTransformNode(), 30, (40, 0, 0))
    wait_until(lambda: not person.panel.busy)
    assert person.panel.task.result.GetParentTransformNode() is motion
    assert "was moved while the job ran" in person.reads("warningLabel") and person.is_in_sight("warningLabel")


def deleted_volumes_are_freed(folder):
    person, names = Person(), ("Head", "Coronal", "Head sharp")
    scans.small_head()
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    person.run()
    person.pick("comparedBox", "Coronal")
    references = {name: vtk.vtkWeakReference() for name in names}
    gc.collect()  # of what the loader left
    for name in names:
        references[name].Set(slicer.util.getNode(name))
        slicer.mrmlScene.RemoveNode(slicer.util.getNode(name))
    settle()
    alive = [name for name in names if references[name].Get() is not None]
    assert not alive, alive


def another_input_takes_nothing_over(folder):
    person, _ = Person(), scans.small_head()
    for number in range(2, 9):
        person.pick(f"input{number}Selector", scans.small_head(axis=number % 3, name=f"Series {number}"))
    assert "merging 8 series" in person.reads("needsLabel") and person.ui.mergeSection.text.endswith("(7)")
    person.pick("input1Selector", scans.small_head(name="Next patient"))
    assert "merging" not in person.reads("needsLabel") and person.ui.input2Selector.currentNode() is None
    assert person.ui.input3Selector.visible and not person.ui.input4Selector.visible


def ticked_volumes_are_enlarged_in_turn(folder):
    person = Person()
    for name in "ABC":
        person.reach("batchSelector").setCheckState(scans.small_head(name=name), qt.Qt.Checked)
    person.click("batchButton")
    assert [person.ui.queueList.item(row).text() for row in range(person.ui.queueList.count)] == ["B", "C"]
    person.click("unqueueButton")
    wait_until(lambda: not person.panel.busy)
    assert scene.volume_names() == ["A", "B", "C", "A sharp", "B sharp"] and not person.ui.batchSelector.checkedNodes()


def compare_shows_each_series_and_each_rows_own_segments(folder):
    def tinted(view):
        return int((np.ptp(picture(view)[20:-20, 20:-20], axis=2) > 40).sum())

    person, head = Person(), scans.small_head()
    drawn = scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100})
    drawn.CreateClosedSurfaceRepresentation()
    person.pick("labelsSelector", drawn)
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    carried = person.panel.logic.labels_of(person.run())
    assert carried.GetClosedSurfaceInternalRepresentation("id0").GetNumberOfPoints() > 0
    person.pick("comparedBox", "Coronal")
    for hidden, shown, rows in ((drawn, carried, ("Red", "Red+")), (carried, drawn, ("Red+", "Red"))):
        hidden.SetDisplayVisibility(False)
        shown.SetDisplayVisibility(True)
        assert tinted(rows[0]) == 0 and tinted(rows[1]) > 100, rows
    _reopen(folder)
    assert layers()[0].GetName() == "Coronal aligned" and person.ui.comparedBox.currentText == "Coronal"
    assert layers()[0].GetParentTransformNode().GetName() == "Coronal onto Head sharp"
    person.click("compareButton")
    assert scene.volume_names() == ["Head", "Coronal", "Head sharp"]


def the_report_is_saved_through_the_file_dialog(folder):
    def choose():
        dialog = qt.QApplication.activeModalWidget()
        dialog.setDirectory(folder)
        press(slicer.util.findChild(dialog, "fileTypeCombo"), qt.Qt.Key_Down)
        slicer.util.findChild(dialog, "fileNameEdit").setText("report")
        dialog.accept()

    person, _ = Person(), scans.small_head()
    person.run()
    qt.QTimer.singleShot(500, choose)
    qt.QApplication.setAttribute(qt.Qt.AA_DontUseNativeDialogs)  # the system's own cannot be worked from here
    person.click("saveReportButton")
    assert "methods_sentence" in Path(folder, "report.json").read_text(encoding="utf-8")


def scenes_of_earlier_releases_open(folder):
    for release in ("0_1_0", "0_2_0"):
        person = Person()
        slicer.util.loadScene(str(Path(__file__).resolve().parents[2] / "stored" / f"scene_{release}.mrb"))
        assert person.ui.resultSelector.currentNode().GetName() == "Merged"
        person.reach("reportLabel")
        assert "merging 2 series" in person.reads("reportLabel") and person.ui.applyButton.enabled


def _all_is_in_sight(width, height):
    """The window is smaller than the screen by its title and a task bar. Data Probe and every section are open."""
    person, window = Person(), slicer.util.mainWindow()
    size_before = window.size
    window.resize(width, height - 70)
    head = scans.small_head()
    person.pick("input2Selector", scans.small_head(axis=1, name="Coronal"))
    person.pick("labelsSelector", scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100}))
    person.pick("outputSelector", scans.small_head(name="An earlier result"))
    for section in slicer.util.findChildren(person.panel.parent, className="ctkCollapsibleButton"):
        section.collapsed = False
    person.leave_and_return()
    person.click("applyButton")
    scene.move(head, 0, (5, 0, 0))
    scene.move(slicer.util.getNode("Coronal"), 0, (5, 0, 0))
    always = ["applyButton", "previewButton", "compareButton", "notesLabel", "statusLabel"]
    hidden = [name for name in (*always, "progressBar", "cancelButton") if not person.is_in_sight(name)]
    wait_until(lambda: not person.panel.busy)
    hidden += [name for name in (*always, "warningLabel") if not person.is_in_sight(name)]
    size = window.width, window.height
    window.resize(size_before)
    assert size == (width, height - 70) and not hidden, (size, hidden)


def buttons_progress_and_warnings_are_in_sight_at_1366_by_768(folder):
    _all_is_in_sight(1366, 768)


def so_they_are_at_1920_by_1080(folder):
    _all_is_in_sight(1920, 1080)


def a_sequence_comes_back_as_a_sequence_that_plays_along(folder):
    person = Person()
    _, shown = scene.add_sequence([scans.small_head(name=f"Frame {scale}", scale=scale) for scale in (1, 2, 3)])
    assert slicer.util.saveNode(slicer.util.getNodesByClass("vtkMRMLSequenceNode")[0], f"{folder}/Cine.seq.nrrd")
    mean = arrayFromVolume(shown).mean()
    person = Person()
    slicer.util.loadSequence(f"{folder}/Cine.seq.nrrd")
    assert person.reads("framesBox") == "All 3 frames"
    person.run()
    for _ in range(2):
        (browser,) = slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")
        for number in (2, 0, 1):
            browser.SetSelectedItemNumber(number)
            voxels = arrayFromVolume(person.ui.resultSelector.currentNode())
            assert voxels.shape == (32, 36, 28)
            np.testing.assert_allclose(voxels.mean(), (number + 1) * mean, rtol=0.02)
            assert "Made by" in person.reads("reportLabel")
        _reopen(folder)


def exam_a_guide_is_used_reported_and_saved(folder):
    person, head = Person(), scans.small_head()
    guide = scans.small_head(name="T1", scale=-1, ratio=1)
    truth = -arrayFromVolume(guide)
    for node in (head, guide):
        scene.move(node, 20, (0, 0, 300))
    unguided = arrayFromVolume(person.run())
    person.pick("guideSelector", guide)
    assert np.linalg.norm(arrayFromVolume(person.run()) - truth) < np.linalg.norm(unguided - truth)
    _reopen(folder)
    assert person.ui.guideSelector.currentNode().GetName() == "T1"
    assert "The guide T1" in person.reads("reportLabel") and "torch" not in sys.modules


def exam_one_apply_makes_every_contrast_sharp(folder):
    person, _ = Person(), scans.small_head()
    person.pick("guideSelector", scans.small_head(axis=1, name="T1", scale=-1))
    person.pick("guide2Selector", scans.small_head(axis=2, name="FLAIR", scale=3))
    person.click("sharpenGuidesBox")
    result = person.run()
    guides = person.panel.logic.sharp_guides_of(result)
    assert [node.GetName() for node in guides] == ["T1 sharp", "FLAIR sharp"]
    for node, scale in zip(guides, (-1, 3), strict=True):
        np.testing.assert_allclose(arrayFromVolume(node).mean(), scale * arrayFromVolume(result).mean(), rtol=0.05)


def the_uncertainty_is_drawn_over_the_result_of_a_reopened_scene(folder):
    person, _ = Person(), scans.small_head()
    person.run()
    _reopen(folder)
    grey = picture("Green")
    person.click("uncertaintyButton")
    assert 0.01 < (np.abs(picture("Green") - grey).max(axis=2) > 20).mean() < 0.7
    person.click("uncertaintyButton")
    assert (picture("Green") == grey).all()


def exam_one_click_finds_the_series_of_the_same_contrast(folder):
    person, shared, nodes = Person(), series.t2_fields(), []
    for name, own in (("first", {}), ("density", {"EchoTime": 12}), ("tilted", {"tilt_degrees": 20})):
        series.write_series(Path(folder, name), range(0, 40, 4), SeriesDescription=name, **shared | own)
        nodes.append(scans.dicom_series(Path(folder, name)))
    person.click("findSeriesButton")
    assert [getattr(person.ui, f"input{n}Selector").currentNode() for n in (1, 2, 3)] == [nodes[0], nodes[2], None]
    assert "merging 2 series" in person.reads("needsLabel")
    _reopen(folder)
    assert "tilted" in person.ui.input2Selector.currentNode().GetName()


def exam_the_result_takes_another_volumes_grid(folder):
    person, _ = Person(), scans.small_head()
    like = scans.small_head(axis=1, name="Coronal", ratio=2)
    scene.move(like, 10, (0, 0, 1))
    person.pick("likeSelector", like)
    _reopen(folder)
    like, result = slicer.util.getNode("Coronal"), person.run()
    assert arrayFromVolume(result).shape == (32, 18, 28) and not person.ui.resolutionBox.enabled
    np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(like), atol=1e-3)


def exam_a_segmentation_is_carried_with_its_names_and_colours(folder):
    person, head = Person(), scans.small_head()
    scene.move(head, 20, (0, 0, 300))
    masks = np.zeros((2, *arrayFromVolume(head).shape), bool)
    masks[0, 2:5, 8:20, 6:16] = masks[1, 3:6, 14:24, 10:20] = True
    drawn = scene.add_segmentation(head, {"Tumour": masks[0], "Oedema": masks[1]})
    before = scene.segments(drawn)
    person.pick("labelsSelector", drawn)
    person.run()
    _reopen(folder)
    result = slicer.util.getNode("Head sharp")
    carried = person.panel.logic.labels_of(result)
    assert person.ui.labelsSelector.currentNode().GetName() == "Drawn" and "torch" not in sys.modules
    assert carried.GetParentTransformNode() is result.GetParentTransformNode()
    after = scene.segments(carried)
    for name, (colour, places) in before.items():
        np.testing.assert_allclose(after[name][0], colour)
        np.testing.assert_allclose(len(after[name][1]), 4 * len(places), rtol=0.03)
        np.testing.assert_allclose(after[name][1].mean(0), places.mean(0), atol=0.3)


def reload_and_test_passes(folder):
    Person()
    slicer.util.reloadScriptedModule("SuperResolution")
    sys.modules["SuperResolution"].SuperResolutionTest().runTest()
    assert scene.volume_names() == []
