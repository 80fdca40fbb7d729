import numpy as np
import pytest
from slicer.util import arrayFromVolume

from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.volume.grid import as_box
from SuperResolutionLib.volume.warp import warp
from Testing.host import scene


@pytest.fixture
def like(head, add_volume, truth):
    """A part of the head, turned against it by their parent transforms."""
    node = add_volume(truth.cropped(as_box((4, 4, 4), (28, 30, 24))), "T1")
    scene.move(head, 0, (0, 0, 300))
    scene.move(node, 10, (0, 0, 301))
    return node


def test_the_result_takes_the_grid_where_it_is_shown_and_the_choice_is_saved(user, gui, head, like, truth, reopen):
    user.pick("resolutionBox", "Enlarge by")
    user.pick("likeSelector", like)
    assert not user.can_use("resolutionBox") and not user.can_use("scaleBox")
    for result in (user.run("applyButton"), user.panel.logic.process(head, like=like)):
        assert arrayFromVolume(result).shape == arrayFromVolume(like).shape
        np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(like), atol=1e-4)
        expected = warp(truth.voxels, truth.grid, gui.geometry.own_grid(result), 1)
        assert np.corrcoef(arrayFromVolume(result).ravel(), expected.ravel())[0, 1] > 0.9
    reopen()
    assert user.widget("likeSelector").currentNode().GetName() == "T1"
    user.pick("likeSelector", None)
    assert user.can_use("scaleBox") and user.run("applyButton").GetImageData().GetDimensions() == (56, 72, 16)


def test_preview_check_and_attribution_work_with_it(user, like):
    user.pick("likeSelector", like)
    user.pick("methodBox", "MTVNet")
    assert "gains_db" in user.run("checkButton")
    np.testing.assert_allclose(scene.world_bounds(user.run("previewButton")), scene.world_bounds(like), atol=1e-4)
    assert arrayFromVolume(user.run("attributionButton")).max() > 0


def test_a_grid_that_cannot_be_taken_is_refused(user, head, like):
    with pytest.raises(SuperResolutionError, match="would replace T1"):
        user.panel.logic.process(head, like, like=like)
    with pytest.raises(SuperResolutionError, match="no scale or spacing"):
        user.panel.logic.process(head, like=like, spacing=1)
    user.pick("likeSelector", like)
    scene.move(like, 0, (0, 0, 900))
    assert "does not overlap" in user.reads("problemLabel") and not user.can_use("applyButton")
    scene.shift_slices(like, np.outer(np.arange(24) % 2, (0, 0, 2)))
    assert "T1 is warped" in user.reads("problemLabel")
