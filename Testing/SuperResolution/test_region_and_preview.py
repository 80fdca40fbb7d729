import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from Testing.host import scene


def test_a_region_is_that_part_of_the_whole_result(user, head, gui):
    scene.move(head, 90, (100, 0, 0))
    whole = user.run("applyButton")
    roi = scene.add_roi(scene.world_bounds(head).mean(axis=1) + np.array([2, 1, 4]), (12, 10, 8))
    user.pick("regionSelector", roi)
    part = user.run("applyButton")

    np.testing.assert_allclose(scene.world_bounds(part), scene.world_bounds(roi), atol=1e-3)
    box = gui.geometry.own_grid(whole).box_around(gui.geometry.own_grid(part).corners_lps())
    expected = arrayFromVolume(whole)[box]
    np.testing.assert_allclose(arrayFromVolume(part), expected, atol=0.005 * np.ptp(expected))


def test_a_new_region_appears_in_the_middle_and_the_forecast_follows_its_handles(user, head):
    scene.move(head, 40, (5, 6, 7))
    roi = user.create_in("regionSelector")
    assert user.reads("outputLabel").split()[:5:2] == ["14", "18", "16"]
    assert not roi.GetDisplayNode().GetFillVisibility()
    roi.SetSize(6, 18, 16)
    assert user.reads("outputLabel").split()[0] == "6"


def test_a_warp_that_leaves_no_grid_of_slices_is_passed_on_to_the_result(user, head):
    shifts = np.outer([0, 2, 4, 6, 8, 12, 16, 20], (0, 1, 0))
    tilt = scene.shift_slices(head, shifts)
    assert "non-linear transform" in user.reads("notesLabel")
    untilted_centre = np.array([-13.5, -17.5, 25.5])  # in the seventh slice
    user.pick("regionSelector", scene.add_roi(untilted_centre + shifts[6], (6, 6, 2)))
    result = user.run("applyButton")

    assert result.GetParentTransformNode() is tilt
    bounds = [0.0] * 6
    result.GetBounds(bounds)  # before the transform
    np.testing.assert_allclose(np.reshape(bounds, (3, 2)).mean(axis=1), untilted_centre, atol=0.6)


@pytest.fixture
def wide_head(user, add_volume):
    node = add_volume(thick_slice_scan(make_phantom((16, 16, 400))), "Wide")
    user.pick("input1Selector", node)
    return node


def outlines():
    models = slicer.util.getNodesByClass("vtkMRMLModelNode")
    return [model for model in models if model.GetDisplayNode() and model.GetDisplayNode().GetVisibility2D()]


def test_preview_lays_a_block_over_the_input_where_the_views_cross(user, wide_head):
    for right in (-120, -280):
        scene.jump_slices((right, -8, 8))
        preview = user.run("previewButton")
        low, high = scene.world_bounds(preview)[0]
        assert (low + high) / 2 == pytest.approx(right, abs=1) and high - low <= 128
        assert preview.GetSpacing() == pytest.approx((1, 1, 1))
        assert scene.layers() == (wide_head, preview)
        (outline,) = outlines()
        np.testing.assert_allclose(scene.world_bounds(outline), scene.world_bounds(preview), atol=1e-3)
    assert scene.volume_names() == ["Wide", "Super Resolution preview"]


def test_apply_clears_the_preview_away_unless_it_was_renamed(user, head):
    scene.jump_slices((900, 900, 900))  # outside the volume
    user.run("previewButton").SetName("Kept")
    user.run("previewButton")
    user.run("applyButton")
    assert scene.volume_names() == ["Head", "Kept", "Head sharp"]
    assert scene.layers() == (slicer.util.getNode("Head sharp"), None)
    assert not outlines()
