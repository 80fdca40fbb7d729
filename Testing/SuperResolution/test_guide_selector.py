from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from SuperResolutionLib.request import SHIPPED_WEIGHTS
from Testing.host import scene


@pytest.fixture
def guide(head, add_volume, truth):
    """Of the opposite contrast, and on the head only by its parent transform."""
    far_away = np.eye(4)
    far_away[0, 3] = 200
    node = add_volume(replace(truth, voxels=1000 - truth.voxels, grid=truth.grid.moved(far_away)), "T1 <b>")
    scene.move(head, 0, (0, 0, 300))
    scene.move(node, 0, (200, 0, 300))
    return node


def test_a_guide_sharpens_is_reported_and_is_saved(user, gui, head, guide, truth, reopen):
    assert user.widget("guideSelector").currentNode() is None
    unguided = arrayFromVolume(user.run("applyButton"))
    assert "guide" not in user.reads("reportLabel")
    user.pick("guideSelector", guide)
    result = user.run("applyButton")
    assert np.linalg.norm(arrayFromVolume(result) - truth.voxels) < 0.95 * np.linalg.norm(unguided - truth.voxels)
    assert gui.results.Record.of(result).report["guide"]["translation_mm"] < 1
    np.testing.assert_allclose(
        arrayFromVolume(user.panel.logic.process(head, guide=guide)), arrayFromVolume(result), atol=1
    )
    reopen()
    assert user.widget("guideSelector").currentNode().GetName() == "T1 <b>"
    assert "The guide T1 <b> was rotated" in user.reads("reportLabel")


def test_the_preview_is_guided_and_the_check_says_that_it_is_not(user, guide):
    user.pick("guideSelector", guide)
    user.run("previewButton")
    assert "The guide T1 <b>" in user.reads("reportLabel")
    user.run("checkButton")
    assert "without the guide" in user.reads("statusLabel")


@pytest.mark.parametrize("setting", [{"adapt": True}, {"weights": str(SHIPPED_WEIGHTS)}], ids=["adapting", "weights"])
def test_under_automatic_a_guide_displaces_weights_and_adapting_and_the_panel_says_so(user, guide, setting):
    user.panel.form.change(**setting)
    assert "MTVNet" in user.reads("needsLabel") and not user.reads("notesLabel")
    user.pick("guideSelector", guide)
    assert "MTVNet, which takes no guide" in user.reads("notesLabel")
    assert not user.can_use("weightsEdit") and not user.can_use("adaptBox")
    assert user.run("applyButton").GetAttribute("SuperResolution.Method") == "edge"


def test_a_guide_that_cannot_be_used_is_refused_before_apply(user, head, guide, add_volume, truth):
    for node, reason in ((head, "chosen twice"), (add_volume(thick_slice_scan(truth), "Thick"), "no finer")):
        user.pick("guideSelector", node)
        assert reason in user.reads("problemLabel") and not user.can_use("applyButton")
    user.pick("guideSelector", guide)
    user.pick("methodBox", "MTVNet")
    assert "take no guide" in user.reads("problemLabel")
    with pytest.raises(SuperResolutionError, match="would replace"):
        user.panel.logic.process(head, guide, guide=guide)
    slicer.mrmlScene.RemoveNode(guide)
    assert user.widget("guideSelector").currentNode() is None and user.can_use("applyButton")


def test_one_apply_makes_every_contrast_sharp_on_one_grid(user, gui, head, add_volume, truth, reopen):
    off = np.eye(4)
    off[0, 3] = 2
    contrasts = {"T1": replace(truth, voxels=1000 - truth.voxels), "FLAIR": replace(truth, voxels=3 * truth.voxels)}
    for selector, axis, (name, contrast) in zip(
        ("guideSelector", "guide2Selector"), (1, 2), contrasts.items(), strict=True
    ):
        scan = thick_slice_scan(contrast, axis=axis)
        user.pick(selector, add_volume(replace(scan, grid=scan.grid.moved(off)), name))
    assert user.widget("examSection").text.endswith("(2 guides)") and user.can_use("guide3Selector")
    user.click("sharpenGuidesBox")
    user.run("previewButton")
    user.run("applyButton")
    assert scene.volume_names() == ["Head", "T1", "FLAIR", "Head sharp", "T1 sharp", "FLAIR sharp"]
    assert "Also made T1 sharp, FLAIR sharp" in user.reads("statusLabel")

    result = reopen()[1]
    assert all(f"The guide {name} was rotated" in user.reads("reportLabel") for name in contrasts)
    for node, (name, contrast) in zip(user.panel.logic.sharp_guides_of(result), contrasts.items(), strict=True):
        np.testing.assert_allclose(scene.world_bounds(node), scene.world_bounds(result), atol=1e-4)
        middle = (slice(4, -4),) * 3
        assert np.corrcoef(arrayFromVolume(node)[middle].ravel(), contrast.voxels[middle].ravel())[0, 1] > 0.9
        assert arrayFromVolume(node)[middle].mean() == pytest.approx(contrast.voxels[middle].mean(), rel=0.05)
        user.pick("resultSelector", node)
        assert f"It is {name}, rotated" in user.reads("reportLabel") and not user.can_use("attributionButton")
    user.click("compareButton")
    assert scene.layers()[0].GetName() == "FLAIR aligned" and scene.layers("Red+")[0] is node
    np.testing.assert_allclose(scene.world_bounds(scene.layers()[0]), scene.world_bounds(node), atol=1)
