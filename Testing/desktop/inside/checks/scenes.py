"""Results among the other nodes of a scene, and in saved scenes."""

import gc
from pathlib import Path

import numpy as np
import qt
import scans
import scene
import series
import slicer
import vtk
from person import Person, layers, picture, reopen, settle, wait_until
from slicer.util import arrayFromVolume


def loading_a_scene_leaves_its_views_alone(folder):
    person, head = Person(), scans.small_head()
    person.run()
    slicer.util.setSliceViewerLayers(head)
    reopen(folder)
    person.leave_and_return()
    assert person.ui.resultSelector.currentNode().GetName() == "Head sharp"
    assert layers() == (slicer.util.getNode("Head"), None)


def a_scene_saved_in_compare_opens_in_compare_and_can_leave_it(folder):
    person, _ = Person(), scans.small_head()
    layout = slicer.app.layoutManager().layout
    person.run()
    person.click("compareButton")
    reopen(folder)
    assert [layers(view)[0].GetName() for view in ("Red", "Red+")] == ["Head", "Head sharp"]
    assert person.ui.compareButton.checked
    person.click("compareButton")
    assert slicer.app.layoutManager().layout == layout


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


def scenes_of_earlier_releases_open(folder):
    for release in ("0_1_0", "0_2_0"):
        person = Person()
        slicer.util.loadScene(str(Path(__file__).resolve().parents[3] / "stored" / f"scene_{release}.mrb"))
        assert person.ui.resultSelector.currentNode().GetName() == "Merged"
        person.reach("reportLabel")
        assert "merging 2 series" in person.reads("reportLabel") and person.ui.applyButton.enabled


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
        reopen(folder)


def the_uncertainty_is_drawn_over_the_result_of_a_reopened_scene(folder):
    person, _ = Person(), scans.small_head()
    person.run()
    reopen(folder)
    grey = picture("Green")
    person.click("uncertaintyButton")
    assert 0.01 < (np.abs(picture("Green") - grey).max(axis=2) > 20).mean() < 0.7
    person.click("uncertaintyButton")
    assert (picture("Green") == grey).all()
