"""Compare, the overlays, and Check on this scan."""

import re
from dataclasses import replace

import numpy as np
import slicer
from scipy import ndimage
from slicer.util import arrayFromVolume

from SuperResolutionLib import pipeline
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.request import Request
from Testing.host import scene


def test_compare_links_the_views_and_the_window_and_then_puts_all_back(user, head):
    manager = slicer.app.layoutManager()
    layout = manager.layout
    scene.jump_slices((-10, -12, 14))
    result = user.run("applyButton")
    user.click("compareButton")

    assert manager.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutThreeOverThreeView
    assert (scene.layers("Green"), scene.layers("Green+")) == ((head, None), (result, None))
    upper, lower = (manager.sliceWidget(name).sliceLogic() for name in ("Red", "Red+"))
    assert lower.GetSliceOffset() == 14
    upper.StartSliceOffsetInteraction()
    upper.SetSliceOffset(20)
    assert lower.GetSliceOffset() == 20
    upper.EndSliceOffsetInteraction()
    for changed, follower, window in ((head, result, 200), (result, head, 300)):
        changed.GetDisplayNode().AutoWindowLevelOff()
        changed.GetDisplayNode().SetWindowLevel(window, 50)
        assert (follower.GetDisplayNode().GetWindow(), follower.GetDisplayNode().GetLevel()) == (window, 50)

    user.click("compareButton")
    assert manager.layout == layout and scene.layers() == (result, None)
    assert not upper.GetSliceCompositeNode().GetLinkedControl()
    head.GetDisplayNode().SetWindowLevel(77, 50)
    assert result.GetDisplayNode().GetWindow() == 300


def test_compare_ends_when_the_result_is_deleted(user, head):
    layout = slicer.app.layoutManager().layout
    result = user.run("applyButton")
    user.click("compareButton")
    slicer.mrmlScene.RemoveNode(result)
    assert slicer.app.layoutManager().layout == layout
    assert not user.can_use("compareButton") and not user.can_use("differenceButton")


def test_difference_overlays_what_the_report_measured_for_any_result(user, head, gui):
    first = user.run("applyButton")
    user.pick("profileBox", "Box")
    user.run("applyButton")
    user.pick("resultSelector", first)
    assert scene.layers() == (first, None)

    user.click("differenceButton")
    background, overlay = scene.layers()
    assert background is first
    np.testing.assert_allclose(scene.world_bounds(overlay), scene.world_bounds(head))
    residual = gui.results.Record.of(first).report["scans"][0]["residual"]
    span = np.ptp(np.quantile(arrayFromVolume(head), [0.001, 0.999]))
    np.testing.assert_allclose(np.sqrt(np.mean(arrayFromVolume(overlay) ** 2)) / span, residual, rtol=0.01)
    assert f"{residual:.2%}" in user.reads("reportLabel")
    user.click("differenceButton")
    assert scene.layers() == (first, None)


def test_attribution_marks_the_input_around_the_views_crossing(user, head, gui, monkeypatch):
    monkeypatch.setattr(gui.logic, "ATTRIBUTION_STEPS", 2)
    user.pick("methodBox", "Edge")
    user.run("applyButton")
    assert not user.can_use("attributionButton")
    user.pick("methodBox", "MTVNet")
    result = user.run("applyButton")
    scene.jump_slices(point := np.array([-8.0, -24.0, 14.0]))
    overlay = user.run("attributionButton")
    assert scene.layers() == (result, overlay)
    centre = gui.geometry.own_grid(overlay).to_lps(ndimage.center_of_mass(arrayFromVolume(overlay)))
    assert np.linalg.norm(centre * (-1, -1, 1) - point) < 5
    user.click("attributionButton")
    assert scene.layers() == (result, None)


def test_check_reports_the_gain_and_changes_nothing(user, add_volume):
    user.pick("input1Selector", add_volume(thick_slice_scan(make_phantom((64, 72, 56))), "Head"))
    user.run("checkButton")
    assert "depending on the slice profile" in user.reads("statusLabel")
    user.pick("profileBox", "Gaussian")
    user.run("checkButton")
    gain = float(re.search(r"restored by MTVNet: (\S+) dB against interpolation", user.reads("statusLabel"))[1])
    assert gain > 0.3 and "suits this data" in user.reads("statusLabel")
    assert scene.volume_names() == ["Head"]


def test_check_says_when_the_scan_is_too_smooth_to_tell(user, add_volume, truth):
    user.pick("input1Selector", add_volume(replace(truth, voxels=ndimage.gaussian_filter(truth.voxels, 2.5)), "Blur"))
    user.run("checkButton")
    assert "too smooth to tell" in user.reads("statusLabel")


def test_a_gain_is_no_success_if_quiet_tissue_loses(gui):
    checked = {"gains_db": {"box": 2.0}, "method": "edge", "losses": ["quiet tissue"]}
    assert "narrow window" in gui.wording.verdict(checked)


def test_one_click_lays_the_uncertainty_over_the_result_even_in_a_reopened_scene(user, gui, head, sent, reopen):
    expected = pipeline.enlarge(sent(head)["inputs"], Request(uncertainty=True)).uncertainty[0].voxels
    user.run("applyButton")
    result = reopen()[1]
    user.click("uncertaintyButton")
    background, overlay = scene.layers()
    assert background is result and "where the result is a guess" in user.reads("reportLabel")
    np.testing.assert_allclose(scene.world_bounds(overlay), scene.world_bounds(result), atol=1e-4)
    np.testing.assert_allclose(arrayFromVolume(overlay), expected, atol=0.005 * expected.max())
    assert 0.005 < (arrayFromVolume(overlay) > overlay.GetDisplayNode().GetLowerThreshold()).mean() < 0.7
    user.click("differenceButton")
    assert user.widget("differenceButton").isChecked() and not user.widget("uncertaintyButton").isChecked()
    user.click("differenceButton")
    assert scene.layers() == (result, None) and scene.volume_names() == ["Head", "Head sharp"]


def test_a_result_that_is_made_again_without_uncertainty_keeps_no_stale_map(user, head):
    user.pick("outputSelector", user.run("applyButton"))
    assert user.can_use("uncertaintyButton")
    user.click("uncertaintyBox")
    user.run("applyButton")
    assert not user.can_use("uncertaintyButton") and user.can_use("differenceButton")


def test_a_sequences_uncertainty_is_that_of_the_frame_shown(user, add_volume, truth):
    scan = thick_slice_scan(truth)
    browser, _ = scene.add_sequence([add_volume(replace(scan, voxels=gain * scan.voxels), "Frame") for gain in (1, 3)])
    logic, means = user.panel.logic, []
    result = logic.process(browser.GetMasterSequenceNode(), method="edge", uncertainty=True)
    for number in (0, 1):
        browser.SetSelectedItemNumber(number)
        means.append(arrayFromVolume(logic.make_uncertainty_overlay(result)).mean())
    assert 2 < means[1] / means[0] < 4
