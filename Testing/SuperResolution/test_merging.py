import json
from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from SuperResolutionLib.result import ScanReport
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume
from SuperResolutionLib.worker.tasks import TASKS
from Testing.host import scene
from Testing.host.dicom_import import load_series
from Testing.host.series import t2_fields, write_series


def test_series_merge_where_their_parent_transforms_put_them(user, head, add_volume, truth):
    user.pick("methodBox", "MTVNet")
    scene.move(head, 0, (0, 0, 300))
    for number, name in ((1, "Coronal"), (2, "Sagittal <b>")):
        scan = thick_slice_scan(truth, axis=number)
        far_away = np.eye(4)
        far_away[0, 3] = 200 * number
        node = add_volume(replace(scan, grid=scan.grid.moved(far_away)), name)
        scene.move(node, 0, (200 * number, 0, 300))
        user.pick(f"input{number + 1}Selector", node)
    assert not user.can_use("adaptBox") and "MTVNet" in user.reads("needsLabel")
    user.pick("methodBox", "Automatic")
    assert "merging 3 series" in user.reads("needsLabel")
    assert user.can_use("input4Selector") and not user.can_use("checkButton")
    # Selectors are made as they are needed, and hidden afterwards.
    assert not (hasattr(user.panel.ui, "input5Selector") and user.can_use("input5Selector"))
    mask = add_volume(replace(truth, voxels=(truth.voxels > 100).astype(np.uint8)), "Mask", "vtkMRMLLabelMapVolumeNode")
    mask.SetAndObserveTransformNodeID(head.GetTransformNodeID())
    user.pick("maskSelector", mask)

    result = user.run("applyButton")

    axial = thick_slice_scan(truth)
    interpolation_error = np.linalg.norm(resample(axial.voxels, axial.grid, truth.grid) - truth.voxels)
    assert np.linalg.norm(arrayFromVolume(result) - truth.voxels) < 0.75 * interpolation_error
    lines = [line for line in user.reads("reportLabel").splitlines() if "degrees" in line and "%" in line]
    assert [line[2:].split(":")[0] for line in lines] == ["Head", "Coronal", "Sagittal <b>"]


def test_a_series_that_cannot_belong_is_refused_by_name(user, head, add_volume, truth):
    stray = add_volume(thick_slice_scan(truth, axis=1), "Knee")
    scene.move(stray, 0, (0, 0, 900))
    user.pick("input2Selector", stray)
    user.click("applyButton")
    user.wait()
    assert "Knee" in user.reads("failureLabel")
    assert scene.volume_names() == ["Head", "Knee"]


def test_an_empty_mask_is_refused(user, head, add_volume, truth):
    user.pick("input2Selector", add_volume(thick_slice_scan(truth, axis=1), "Coronal"))
    user.pick("maskSelector", slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Jaw"))
    user.click("applyButton")
    user.wait()
    assert "mask Jaw is empty" in user.reads("failureLabel")


def test_a_segmentation_arrives_as_a_mask_in_the_first_inputs_frame(head, gui, add_volume, truth, sent):
    voxels = np.zeros(truth.grid.shape, np.uint8)
    voxels[4:9, 10:20, 15:18], voxels[20, 5, 5] = 1, 2
    segmentation = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    labels = add_volume(Volume(voxels, truth.grid), "Labels", "vtkMRMLLabelMapVolumeNode")
    assert slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(labels, segmentation)
    scene.move(segmentation, 0, (3, 0, 0))

    mask = sent(head, add_volume(truth, "Further"), mask=segmentation)["mask"]

    expected = truth.grid.to_lps(np.argwhere(voxels)) + np.array([-3, 0, 0])
    np.testing.assert_allclose(mask.grid.to_lps(np.argwhere(mask.voxels)), expected, atol=1e-6)


def test_a_mask_with_one_scan_is_refused_and_can_be_taken_away(user, head, add_volume, truth):
    user.pick("input2Selector", add_volume(thick_slice_scan(truth, axis=1), "Coronal"))
    user.pick("maskSelector", slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Jaw"))
    user.pick("input2Selector", None)
    assert "a mask guides the alignment" in user.reads("problemLabel") and not user.can_use("applyButton")
    user.pick("maskSelector", None)
    assert user.can_use("applyButton")


@pytest.mark.parametrize(("shifts", "resampled"), [(np.arange(8) * 1.5, False), (np.arange(8) ** 2 / 5, True)])
def test_a_tilted_further_series_arrives_where_slicer_shows_it(head, gui, add_volume, sent, shifts, resampled):
    grid = gui.geometry.own_grid(head)
    own_lps = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    shown_posterior = (own_lps[..., 1] - shifts[:, None, None]).astype(np.float32)
    node = add_volume(Volume(shown_posterior, grid), "Tilted")  # each voxel holds its own place in the world
    scene.shift_slices(node, np.outer(shifts, (0, 1, 0)))

    volume = sent(head, node)["inputs"][1]

    posterior = volume.grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))[..., 1]
    np.testing.assert_allclose(volume.voxels[:, 4:-4], posterior[:, 4:-4], atol=0.02)
    assert np.array_equal(volume.voxels, shown_posterior) != resampled


@pytest.fixture
def coronal(user, head, add_volume, truth):
    """A further series whose header is 2 mm off, under a transform that takes it where the input's puts that."""
    scan, off = thick_slice_scan(truth, axis=1), np.eye(4)
    off[:3, 3] = 102, 0, -1
    node = add_volume(replace(scan, grid=scan.grid.moved(off)), "Coronal")
    scene.move(head, 0, (0, 0, 300))
    scene.move(node, 0, (100, 0, 300))
    user.pick("input2Selector", node)
    return node


@pytest.mark.parametrize("is_warped", [False, True])
def test_a_pose_is_a_transform_that_lays_its_series_on_the_result(user, head, coronal, reopen, is_warped):
    if is_warped:
        above = coronal.GetTransformNodeID()
        scene.shift_slices(coronal, np.outer(np.arange(32) / 100, (1, 0, 0))).SetAndObserveTransformNodeID(above)
    parent = coronal.GetParentTransformNode()
    user.run("applyButton")
    assert coronal.GetParentTransformNode() is parent
    ((series, pose),) = user.panel.logic.poses_of(result := reopen()[1]).items()
    assert pose.GetName() == "Coronal onto Head sharp" and pose.IsLinear() != is_warped
    assert np.abs(scene.world_bounds(series) - scene.world_bounds(result)).max() > 1.5
    series.SetAndObserveTransformNodeID(pose.GetID())
    np.testing.assert_allclose(scene.world_bounds(series), scene.world_bounds(result), atol=0.6)


def test_compare_shows_each_series_aligned_and_leaves_no_trace(user, head, coronal):
    result = user.run("applyButton")
    user.pick("comparedBox", "Coronal")
    user.click("differenceButton")
    shown = scene.layers("Green")[0]
    assert shown.GetImageData() is coronal.GetImageData() and scene.layers("Green+")[0] is result
    np.testing.assert_allclose(scene.world_bounds(shown), scene.world_bounds(result), atol=0.6)
    assert user.widget("compareButton").isChecked() and user.widget("comparedBox").currentText() == "Coronal"
    user.pick("comparedBox", "Head")
    assert scene.layers("Green") == (head, None)
    user.pick("comparedBox", "Coronal")
    user.click("compareButton")
    assert "Coronal aligned" not in " ".join(scene.volume_names()) and scene.layers()[0] is result


def test_the_correction_of_slices_can_be_switched_off(user, gui, head):
    parameters = user.panel.logic.getParameterNode()
    assert gui.settings.chosen_job(parameters)[1].slice_correction
    user.click("sliceCorrectionBox")
    assert not gui.settings.chosen_job(parameters)[1].slice_correction


def test_a_series_that_is_mostly_left_out_is_named_beside_apply(user, head, coronal, worker, monkeypatch):
    def call_here(task, folder, arguments, progress):
        yield True
        return json.loads(json.dumps(TASKS[task](folder, progress, **arguments)))

    user.run("applyButton")
    assert user.reads("reportLabel").count("of its own detail") == 2 and not user.reads("warningLabel")
    monkeypatch.setattr(worker, "call", call_here)
    monkeypatch.setattr(ScanReport, "is_mostly_left_out", property(lambda scan: scan.name == "Coronal"))
    user.run("applyButton")
    assert user.reads("warningLabel").startswith("Coronal is mostly left out") and user.is_in_sight("warningLabel")


def test_another_contrast_is_refused_with_advice_in_the_panels_terms(user, host, tmp_path):
    study = t2_fields()
    for selector, timing in (("input1Selector", {}), ("input2Selector", {"EchoTime": 10, "RepetitionTime": 500})):
        user.pick(selector, load_series(host, write_series(tmp_path / selector, (0, 8, 16), **study | timing)))
    assert "Guides under Rest of the exam" in user.reads("problemLabel") and "--" not in user.reads("problemLabel")
