from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from Testing.host import scene


@pytest.fixture
def cine(user, add_volume, truth):
    """The browser of three frames, each brighter than the last, and the volume that shows them: the input."""
    scan = thick_slice_scan(truth)
    browser, shown = scene.add_sequence([add_volume(replace(scan, voxels=scan.voxels * n), "Frame") for n in (1, 2, 3)])
    user.pick("input1Selector", shown)
    return browser, shown


def test_every_frame_is_enlarged_and_plays_along_with_the_input(user, cine):
    browser, shown = cine
    browser.SetSelectedItemNumber(1)
    assert user.reads("framesBox") == "All 3 frames"
    result = user.run("applyButton")
    sequence = browser.GetSequenceNode(result)
    assert [sequence.GetNthIndexValue(n) for n in range(3)] == ["0", "40", "80"] and sequence.GetIndexUnit() == "ms"
    for number in (1, 2, 0):
        browser.SetSelectedItemNumber(number)
        assert arrayFromVolume(result).shape == (32, 36, 28)
        assert arrayFromVolume(result).mean() == pytest.approx(arrayFromVolume(shown).mean(), rel=0.02)
        np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(shown), atol=1e-6)
        assert user.widget("resultSelector").currentNode() is result and "Made by" in user.reads("reportLabel")


def test_the_preview_and_an_apply_without_all_frames_take_the_frame_shown(user, cine):
    browser, shown = cine
    browser.SetSelectedItemNumber(2)
    for button in ("previewButton", "applyButton"):
        result = user.run(button)
        assert browser.GetSequenceNode(result) is None
        assert arrayFromVolume(result).mean() == pytest.approx(arrayFromVolume(shown).mean(), rel=0.02)
        user.click("framesBox")


def test_a_script_gets_a_sequence_for_a_sequence_and_a_volume_for_a_volume(host, cine):
    (browser, shown), logic = cine, host.module.SuperResolutionLogic()
    assert browser.GetSequenceNode(logic.process(browser.GetMasterSequenceNode())).GetNumberOfDataNodes() == 3
    assert browser.GetSequenceNode(logic.process(shown)) is None


def test_what_cannot_be_done_with_a_sequence_is_explained_before_apply(user, cine, add_volume, truth):
    browser, shown = cine
    user.pick("input2Selector", other := add_volume(truth, "Other"))
    assert "a sequence cannot be merged" in user.reads("problemLabel")
    browser.GetMasterSequenceNode().GetNthDataNode(2).SetSpacing(1, 1, 5)
    user.pick("input2Selector", None)
    assert "differ in size or place" in user.reads("problemLabel")
    user.pick("input1Selector", other)
    user.pick("outputSelector", shown)
    assert "the output shows a sequence" in user.reads("problemLabel") and not user.reads("framesBox")


def test_deleting_the_browser_stops_the_job(user, cine):
    user.click("applyButton")
    slicer.mrmlScene.RemoveNode(cine[0])
    user.wait()
    assert "left the scene" in user.reads("statusLabel")
