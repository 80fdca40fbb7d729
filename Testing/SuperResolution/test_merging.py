from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume
from Testing.host import scene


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
    assert user.can_use("input4Selector") and not user.can_use("input5Selector") and not user.can_use("checkButton")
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
