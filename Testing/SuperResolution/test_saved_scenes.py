import json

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
    expected = gui.differences.of(user.run("applyButton"))[0]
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


def test_the_difference_leaves_the_scene_with_its_result(user, head):
    user.run("previewButton")
    result = user.run("applyButton")
    assert len(slicer.util.getNodesByClass("vtkMRMLSequenceNode")) == 1
    slicer.mrmlScene.RemoveNode(result)
    assert not slicer.util.getNodesByClass("vtkMRMLSequenceNode")


def test_what_version_0_1_saved_still_opens(user, head, add_volume, truth):
    """The parameters and attributes are as that version wrote them."""
    settings = {"resolution": "scale", "scale": 1.5, "isotropic": 1.0, "spacing_i": 1.0, "spacing_j": 1.0}
    settings |= {"spacing_k": 1.0, "method": "inr", "profile": "box", "thickness": 5.0, "weights": "", "adapt": False}
    settings |= {"adapt_minutes": 2.0, "device": "cpu", "Format": 1}
    request = {"method": "inr", "scale": 1.5, "spacing": [], "profile": ["box"], "thickness": [5.0], "weights": None}
    request |= {"device": "cpu", "region": [], "adapt_minutes": 0, "exact": False, "inr_preset": "default"}
    request |= {"inr_without": []}
    stack = {"name": "Head", "misfit": 0.0123, "rotation_degrees": 0.0, "translation_mm": 0.0}
    report = {"method": "inr", "weights": None, "device": "cpu", "stacks": [stack], "notes": ["A note."]}
    attributes = {"Format": "1", "Version": "0.1.0", "Method": "inr", "Weights": "none"}
    attributes |= {"Settings": json.dumps(request), "Report": json.dumps(report)}
    result, parameters = add_volume(truth, "Head sharp"), user.panel.logic.getParameterNode()
    for name, value in attributes.items():
        result.SetAttribute(f"SuperResolution.{name}", value)
    result.SetNodeReferenceID("SuperResolutionInput", head.GetID())
    with slicer.util.NodeModify(parameters):
        parameters.SetNodeReferenceID("Result", result.GetID())
        for name, value in settings.items():
            parameters.SetParameter(name, json.dumps(value))

    assert user.widget("methodBox").currentText().startswith("INR")
    assert user.widget("profileBox").currentText().startswith("Box") and user.widget("thicknessBox").value() == 5
    assert "1.23%" in user.reads("reportLabel") and "A note." in user.reads("reportLabel")
    assert user.can_use("compareButton") and not user.can_use("differenceButton")
    assert user.run("applyButton").GetImageData().GetDimensions() == (42, 54, 12)
