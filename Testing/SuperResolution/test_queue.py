import numpy as np
import pytest
import slicer

from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from Testing.host import scene


@pytest.fixture
def scans(user, add_volume, truth):
    user.pick("methodBox", "Edge")
    return [add_volume(thick_slice_scan(truth, axis=axis), name) for axis, name in enumerate("ABC")]


def waiting(user):
    return [user.widget("queueList").item(row).text() for row in range(user.widget("queueList").count())]


def test_ticked_volumes_are_enlarged_in_turn_and_a_failure_stops_none_and_stays_in_sight(user, scans):
    scans[1].SetSpacing(1, 500, 1)
    user.tick("batchSelector", *scans)
    user.click("batchButton")
    assert waiting(user) == ["B", "C"] and "2 more in the queue" in user.reads("statusLabel")
    user.wait()
    assert scene.volume_names() == ["A", "B", "C", "A sharp", "C sharp"]
    assert user.reads("failureLabel").startswith("Failed on B: ") and user.is_in_sight("failureLabel")
    assert not user.can_use("batchButton") and not user.can_use("queueList")
    np.testing.assert_allclose(scene.world_bounds(slicer.util.getNode("C sharp")), scene.world_bounds(scans[2]))


def test_apply_queues_another_job_with_its_own_settings_but_never_the_same_twice(user, scans):
    user.click("applyButton")
    assert not user.can_use("applyButton")
    user.pick("resolutionBox", "Enlarge by")
    assert user.reads("applyButton") == "Queue"
    user.click("applyButton")
    assert waiting(user) == ["A"] and not user.can_use("applyButton")
    user.type("scaleBox", 3)
    user.wait()
    sizes = [slicer.util.getNode(name).GetImageData().GetDimensions() for name in ("A sharp", "A sharp_1")]
    assert sizes == [(28, 36, 32), (56, 72, 16)] and user.reads("applyButton") == "Apply"


def test_a_job_leaves_the_queue_when_it_is_removed_or_its_volume_is(user, scans):
    user.tick("batchSelector", *scans)
    user.click("batchButton")
    slicer.mrmlScene.RemoveNode(scans[1])
    assert waiting(user) == ["C"] and "B is out of the queue" in user.reads("warningLabel")
    user.click("unqueueButton")
    user.wait()
    assert scene.volume_names() == ["A", "C", "A sharp"]


@pytest.mark.parametrize("stop", [lambda user: user.click("cancelButton"), lambda user: slicer.mrmlScene.Clear(False)])
def test_cancelling_or_closing_the_scene_empties_the_queue(user, scans, stop):
    user.tick("batchSelector", *scans)
    user.click("batchButton")
    stop(user)
    assert not user.panel.busy and not waiting(user) and set(scene.volume_names()) <= set("ABC")


def test_a_job_that_starts_after_the_user_has_moved_on_leaves_the_views_alone(user, scans):
    slicer.util.setSliceViewerLayers(scans[0])
    user.click("applyButton")
    user.pick("resolutionBox", "Enlarge by")
    user.click("applyButton")
    slicer.util.setSliceViewerLayers(scans[2])
    user.wait()
    assert "A sharp_1" in scene.volume_names() and scene.layers() == (scans[2], None)
