"""The user goes on working while a job runs, and after it."""

import gc

import numpy as np
import pytest
import slicer
import vtk
from slicer.util import arrayFromVolume

from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from Testing.host import scene
from Testing.host.dicom_import import load_series
from Testing.host.series import t2_fields, write_series


@pytest.fixture
def apply_and(user, host, worker):
    """Presses Apply, does something once the worker has the voxels, and returns the result."""

    def apply_and(action):
        user.pick("methodBox", "Edge")
        user.click("applyButton")
        task = user.panel.task
        task.on_progress = lambda task, show=task.on_progress: (show(task), task.fraction > 0 and act())
        actions = [action]

        def act():
            while actions:
                actions.pop()()

        user.wait()
        assert not actions and task.error is None, task.error
        return task.result

    return apply_and


@pytest.mark.parametrize("moved_on", ["to another module", "to another picture", "to another input"])
def test_a_finishing_job_leaves_the_views_to_a_user_who_has_moved_on(
    user, head, add_volume, truth, apply_and, moved_on
):
    other = add_volume(truth, "Another patient")
    slicer.util.setSliceViewerLayers(head)
    user.pick("labelsSelector", scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100}))
    actions = {
        "to another module": user.panel.exit,
        "to another picture": lambda: slicer.util.setSliceViewerLayers(other),
        "to another input": lambda: user.panel.form.choose("Input1", other),
    }
    result = apply_and(actions[moved_on])
    carried = user.panel.logic.labels_of(result)
    user.panel.enter()
    assert scene.layers() == (other if moved_on == "to another picture" else head, None)
    assert not carried.GetDisplayVisibility() and "views were left as they are" in user.reads("statusLabel")

    user.pick("resultSelector", result)
    assert scene.layers() == (result, None) and carried.GetDisplayVisibility()


def test_a_finishing_job_leaves_compare_with_the_result_that_it_shows(user, head, add_volume, truth, apply_and):
    first = user.run("applyButton")
    user.click("compareButton")
    apply_and(user.panel.exit)
    user.panel.enter()
    assert scene.layers("Red+") == (first, None) and user.widget("resultSelector").currentNode() is first


@pytest.mark.parametrize("how", ["given a transform", "hardened", "given another origin"])
def test_the_result_follows_an_input_that_is_moved_meanwhile(user, gui, head, apply_and, how):
    drawn = scene.add_segmentation(head, {"Brain": arrayFromVolume(head) > 100})
    user.pick("labelsSelector", drawn)

    def move():
        if how == "given another origin":
            head.SetOrigin(40, -30, 20)
        else:
            scene.move(head, 30, (40, -30, 20))
        if how == "hardened":
            head.HardenTransform()

    result = apply_and(move)
    np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(head), atol=1e-6)
    assert result.GetParentTransformNode() is head.GetParentTransformNode()
    assert "Head was moved while the job ran" in user.reads("warningLabel")
    carried, own = user.panel.logic.labels_of(result), gui.geometry.own_grid(head)
    centre = own.to_lps(np.argwhere(arrayFromVolume(head) > 100).mean(axis=0)) * (-1, -1, 1)
    np.testing.assert_allclose(scene.segments(carried)["Brain"][1].mean(axis=0), centre, atol=0.5)
    assert carried.GetParentTransformNode() is head.GetParentTransformNode()
    user.click("differenceButton")
    np.testing.assert_allclose(scene.world_bounds(scene.layers()[1]), scene.world_bounds(head), atol=1e-6)


def test_an_input_whose_voxels_are_replaced_meanwhile_is_named(user, head, apply_and):
    before = scene.world_bounds(head)
    result = apply_and(lambda: slicer.util.updateVolumeFromArray(head, arrayFromVolume(head)[2:].copy()))
    np.testing.assert_allclose(scene.world_bounds(result), before, atol=1e-6)
    assert "Head was changed while the job ran" in user.reads("warningLabel")


def test_a_change_of_window_or_name_meanwhile_is_no_cause_for_a_warning(user, head, apply_and):
    apply_and(lambda: (head.GetDisplayNode().SetWindowLevel(50, 20), head.SetName("Renamed")))
    assert not user.reads("warningLabel")


@pytest.mark.parametrize("how", ["one by one", "by closing the scene"])
def test_deleted_volumes_are_freed_at_once(user, add_volume, truth, how):
    def work():
        series = [add_volume(thick_slice_scan(truth, axis=axis), f"Series {axis}") for axis in range(2)]
        user.pick("input2Selector", series[1])
        user.run("previewButton")
        result = user.run("applyButton")
        user.pick("comparedBox", "Series 1")
        user.click("differenceButton")
        return [*series, result]

    gc.collect()
    gc.disable()  # a few large arrays never make Python collect
    try:
        nodes = work()
        references = {node.GetName(): vtk.vtkWeakReference() for node in nodes}
        for number, reference in enumerate(references.values()):
            reference.Set(nodes[number])
        if how == "by closing the scene":
            nodes.clear()
            slicer.mrmlScene.Clear(False)
        while nodes:
            slicer.mrmlScene.RemoveNode(nodes.pop(0))
        user.settle()
        assert [name for name, reference in references.items() if reference.Get() is not None] == []
    finally:
        gc.enable()


def test_another_input_takes_nothing_over_from_the_last_patient(user, head, add_volume, truth):
    choices = {
        "input2Selector": add_volume(thick_slice_scan(truth, axis=1), "Coronal"),
        "guideSelector": add_volume(truth, "T1"),
        "likeSelector": add_volume(truth, "Grid"),
        "outputSelector": add_volume(truth, "Precious"),
        "regionSelector": scene.add_roi((-8, -8, 12), (8, 8, 8)),
        **dict.fromkeys(("maskSelector", "labelsSelector"), scene.add_segmentation(head, {})),
    }
    for name, node in choices.items():
        user.pick(name, node)
    user.type("thicknessBox", 6)
    assert user.widget("examSection").text == "Rest of the exam (guide, grid, labels)"

    user.pick("input1Selector", choices["input2Selector"])  # the same merge, led by its other series
    assert user.widget("input2Selector").currentNode() is head and user.widget("guideSelector").currentNode()

    user.pick("input1Selector", add_volume(thick_slice_scan(truth), "Next patient"))
    assert not any(user.widget(name).currentNode() for name in choices) and not user.widget("thicknessBox").value()
    assert "Cleared what was chosen for Coronal: further series, mask, " in user.reads("statusLabel")
    assert user.widget("examSection").text == "Rest of the exam" and user.can_use("applyButton")


def test_nor_does_the_scan_that_is_loaded_after_the_input_was_deleted(user, head, add_volume, truth):
    user.pick("input2Selector", add_volume(thick_slice_scan(truth, axis=1), "Coronal"))
    slicer.mrmlScene.RemoveNode(head)
    new = add_volume(thick_slice_scan(truth), "Next patient")
    assert [user.widget(f"input{number}Selector").currentNode() for number in (1, 2)] == [new, None]


def test_the_region_stays_for_another_series_of_the_study(user, host, tmp_path):
    study = t2_fields()
    first, second = (load_series(host, write_series(tmp_path / name, (0, 8, 16), **study)) for name in "ab")
    user.pick("input1Selector", first)
    user.pick("regionSelector", roi := scene.add_roi((-8, -8, 8), (8, 8, 8)))
    user.pick("input1Selector", second)
    assert user.widget("regionSelector").currentNode() is roi


def test_a_tilted_series_that_is_loaded_into_the_open_panel_is_described_as_it_is(user, host, tmp_path):
    load_series(host, write_series(tmp_path, tilt_degrees=20))
    assert (
        user.reads("inputLabel")
        .replace("\N{MULTIPLICATION SIGN}", "x")
        .startswith("32 x 36 x 10 voxels of 1 x 1 x 3 to 6 mm")
    )
    assert not user.reads("notesLabel") and user.can_use("applyButton")
