import json
from pathlib import Path

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from Testing.host import scene
from Testing.host.user import User


def test_neither_loading_a_scene_nor_opening_the_module_changes_the_views(user, host, head, reopen):
    user.run("applyButton")
    slicer.util.setSliceViewerLayers(head)
    head, result = reopen()
    assert scene.layers() == (head, None) and user.widget("resultSelector").currentNode() is result
    panel = host.open_panel()
    assert scene.layers() == (head, None) and User(host, panel).widget("resultSelector").currentNode() is result
    host.close_panel(panel)


def test_a_scene_saved_in_compare_opens_in_compare_and_can_leave_it(user, head, reopen):
    manager = slicer.app.layoutManager()
    layout = manager.layout
    user.run("applyButton")
    user.click("compareButton")
    head, result = reopen()
    assert (scene.layers("Red"), scene.layers("Red+")) == ((head, None), (result, None))
    assert user.widget("compareButton").isChecked()
    user.click("compareButton")
    assert manager.layout == layout and not manager.sliceWidget("Red").mrmlSliceCompositeNode().GetLinkedControl()


def test_quitting_in_compare_leaves_the_earlier_layout_for_the_next_start(user, host, head):
    layout = slicer.app.layoutManager().layout
    user.run("applyButton")
    panel = host.open_panel()
    User(host, panel).click("compareButton")
    host.quit(panel)
    assert slicer.app.userSettings().value("MainWindow/layout") == layout


@pytest.mark.parametrize("is_shown", [True, False])
def test_the_difference_survives_saving(user, gui, head, reopen, is_shown):
    expected = gui.kept_maps.of(user.run("applyButton"), "difference")[0]
    if is_shown:
        user.click("differenceButton")
    _, result = reopen()
    assert user.widget("differenceButton").isChecked() == is_shown
    if is_shown:
        user.click("differenceButton")
        assert scene.layers() == (result, None)
    user.click("differenceButton")
    overlay = scene.layers()[1]
    np.testing.assert_array_equal(arrayFromVolume(overlay).ravel(), expected.data.GetPointData().GetScalars())
    np.testing.assert_allclose(gui.geometry.own_grid(overlay).corners_lps(), expected.grid.corners_lps(), atol=1e-4)
    assert "The overlay marks differences" in user.reads("reportLabel")


def test_the_difference_and_the_uncertainty_leave_the_scene_with_their_result(user, head):
    user.run("previewButton")
    result = user.run("applyButton")
    assert len(slicer.util.getNodesByClass("vtkMRMLSequenceNode")) == 2
    slicer.mrmlScene.RemoveNode(result)
    user.settle()
    assert not slicer.util.getNodesByClass("vtkMRMLSequenceNode")


def test_a_scene_that_release_0_2_0_saved_in_compare_opens_whole(user, host, tmp_path):
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).parents[1] / "stored" / "scene_0_2_0.mrb"), True)
    head, coronal, drawn, merged = map(slicer.util.getNode, ("Head", "Coronal", "Drawn", "Merged"))
    chosen = [
        user.widget(f"{name}Selector").currentNode() for name in ("input1", "input2", "input3", "labels", "result")
    ]
    assert chosen == [head, None, coronal, drawn, merged] and merged.GetAttribute("SuperResolution.Format") == "2"
    assert user.widget("profileBox").currentText().startswith("Box") and user.widget("thicknessBox").value() == 5
    assert user.widget("sliceCorrectionBox").isChecked() and not user.can_use("uncertaintyButton")
    assert "merging 2 series" in user.reads("reportLabel") and "Coronal: " in user.reads("reportLabel")
    assert list(scene.segments(user.panel.logic.labels_of(merged))) == ["Brain"]
    assert user.widget("compareButton").isChecked() and scene.layers("Red+") == (merged, None)
    user.click("differenceButton")
    assert scene.layers("Red+")[1] is not None
    user.click("compareButton")
    assert slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView

    user.panel.logic.save_report(merged, tmp_path / "report.txt")
    assert "merging 2 series" in (tmp_path / "report.txt").read_text(encoding="utf-8")
    host.chosen_path = str(tmp_path / "report.json")
    user.click("saveReportButton")
    assert "save its report as text" in user.reads("failureLabel")
    assert len(list(Path(user.panel.logic.export_dicom(merged, tmp_path)).iterdir())) == 32
    assert user.run("applyButton") is merged and list(user.panel.logic.poses_of(merged)) == [coronal]


def test_a_scene_that_release_0_1_0_saved_opens_with_its_settings_and_results(user):
    assert slicer.mrmlScene.ReadFromMRB(str(Path(__file__).parents[1] / "stored" / "scene_0_1_0.mrb"), True)
    head, single, merged = map(slicer.util.getNode, ("Head", "Head sharp", "Merged"))
    assert [user.widget(f"input{n}Selector").currentNode().GetName() for n in (1, 2)] == ["Head", "Coronal"]
    assert user.widget("methodBox").currentText().startswith("INR")
    assert user.widget("profileBox").currentText().startswith("Box") and user.widget("thicknessBox").value() == 5
    assert user.widget("resultSelector").currentNode() is merged

    for result, method, count in ((merged, "INR, merging 2 series", 2), (single, "MTVNet", 1)):
        user.pick("resultSelector", result)
        stored = json.loads(result.GetAttribute("SuperResolution.Report"))
        assert result.GetAttribute("SuperResolution.Version") == "0.1.0" and len(stored["stacks"]) == count
        for words in (method, *(f"{stack['misfit']:.2%}" for stack in stored["stacks"]), *stored["notes"]):
            assert words in user.reads("reportLabel")
        assert user.can_use("compareButton") and not user.can_use("differenceButton")
    assert "Not adapted" in user.reads("reportLabel")
    user.click("attributionButton")
    assert "the built-in network of release 0.1.0" in user.reads("failureLabel")
    user.click("compareButton")
    assert (scene.layers("Red"), scene.layers("Red+")) == ((head, None), (single, None))
    user.click("compareButton")

    assert user.run("applyButton") is merged and merged.GetImageData().GetDimensions() == (42, 54, 12)
    assert user.can_use("differenceButton")
