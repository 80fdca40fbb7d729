from dataclasses import replace

import numpy as np
import pytest
import slicer
from slicer.util import arrayFromVolume

from SuperResolutionLib import __version__, io
from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume
from Testing.host import scene


def gain_db(estimate, scan, truth):
    interpolated = resample(scan.voxels.astype(np.float32), scan.grid, truth.grid)
    return 20 * np.log10(np.linalg.norm(interpolated - truth.voxels) / np.linalg.norm(estimate - truth.voxels))


@pytest.mark.parametrize(
    ("choice", "method"), [("Automatic", "mtvnet"), ("Edge", "edge"), ("MTVNet", "mtvnet"), ("INR", "inr")]
)
def test_apply_sharpens_a_real_scan(user, host, gui, shared, tmp_path, choice, method):
    whole = io.read_volume(shared / "volumes/train/mr_t1_uih.nii.gz")
    truth = whole.cropped(as_box((100, 60, 60), (140, 92, 92)))
    truth = replace(truth, voxels=truth.voxels.astype(np.float32))
    scan = thick_slice_scan(truth, ratio=4)
    io.write_volume(replace(scan, voxels=scan.voxels.round().astype(np.int16)), tmp_path / "scan.nrrd")
    source = host.logics["Volumes"].AddArchetypeVolume(str(tmp_path / "scan.nrrd"), "Scan", 0)
    before = arrayFromVolume(source).copy()

    user.pick("input1Selector", source)
    user.pick("methodBox", choice)
    user.pick("profileBox", "Gaussian")
    result = user.run("applyButton")

    assert result.GetAttribute("SuperResolution.Method") == method
    assert arrayFromVolume(result).dtype == np.int16
    assert gain_db(arrayFromVolume(result), scan, truth) > 0.5
    np.testing.assert_allclose(gui.geometry.own_grid(result).index_to_lps, truth.grid.index_to_lps, atol=0.01)
    np.testing.assert_array_equal(arrayFromVolume(source), before)


def test_result_takes_its_inputs_place_look_and_folder_and_is_shown(user, head):
    parent = scene.move(head, 30, (5, -7, 11))
    head.GetDisplayNode().AutoWindowLevelOff()
    head.GetDisplayNode().SetWindowLevel(321, 123)
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    folder = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), "Study")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(head), folder)

    user.pick("methodBox", "MTVNet")
    result = user.run("applyButton")

    assert result.GetImageData().GetDimensions() == (28, 36, 32)
    assert result.GetParentTransformNode() is parent
    np.testing.assert_allclose(scene.world_bounds(result), scene.world_bounds(head), atol=1e-6)
    assert (result.GetDisplayNode().GetWindow(), result.GetDisplayNode().GetLevel()) == (321, 123)
    assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(result)) == folder
    assert scene.layers() == (result, None)
    assert result.GetAttribute("SuperResolution.Weights") == "compact.safetensors"
    assert result.GetAttribute("SuperResolution.Version") == __version__
    assert "Made Head sharp" in user.reads("statusLabel")
    assert "would differ from the input by" in user.reads("reportLabel")


def test_a_sheared_mirrored_scan_keeps_its_corners_if_the_tilt_is_kept(user, gui, add_volume, truth):
    scan = thick_slice_scan(truth)
    skew = np.array([[-1, 0, 0, 3], [0, 1, 0.3, -4], [0, 0, 1, 9], [0, 0, 0, 1.0]])
    user.pick("input1Selector", add_volume(replace(scan, grid=scan.grid.moved(skew)), "Tilted"))
    user.click("keepTiltBox")
    assert "grid will be sheared" in user.reads("notesLabel")
    user.pick("resolutionBox", "Enlarge by")
    user.type("scaleBox", 1.5)
    made = gui.geometry.own_grid(user.run("applyButton"))
    assert made.size_ijk == (42, 54, 12)
    np.testing.assert_allclose(made.corners_lps(), scan.grid.moved(skew).corners_lps(), atol=1e-5)


def test_a_second_apply_keeps_the_first_result_and_the_worker(user, head, worker):
    user.run("applyButton")
    process = worker.greeting["pid"]
    user.run("applyButton")
    assert scene.volume_names() == ["Head", "Head sharp", "Head sharp_1"]
    assert worker.greeting["pid"] == process


def test_an_existing_output_is_replaced_only_on_success(user, head, add_volume):
    output = add_volume(Volume(np.full((2, 2, 2), 7, np.uint8), Grid.axis_aligned((2, 2, 2))), "Old")
    output.SetAttribute("DICOM.instanceUIDs", "1.2 1.3")
    user.pick("outputSelector", output)
    assert "Old will be replaced" in user.reads("notesLabel")
    astray = scene.add_segmentation(head, {"All": arrayFromVolume(head) > 100}, "Astray")
    scene.move(astray, 0, (0, 0, 900))
    user.pick("labelsSelector", astray)  # which only the worker refuses
    user.click("applyButton")
    user.wait()
    assert "Astray" in user.reads("failureLabel")
    assert (arrayFromVolume(output) == 7).all()

    user.pick("labelsSelector", None)
    assert user.run("applyButton") is output
    assert arrayFromVolume(output).shape == (32, 36, 28)
    assert output.GetAttribute("DICOM.instanceUIDs") is None
    assert scene.volume_names() == ["Head", "Old"]
    assert not user.reads("failureLabel")


def test_deleting_the_output_does_not_make_its_neighbour_the_output(user, head, add_volume, truth):
    doomed, _neighbour = add_volume(truth, "Doomed"), add_volume(truth, "Precious")
    user.pick("outputSelector", doomed)
    slicer.mrmlScene.RemoveNode(doomed)
    assert user.widget("outputSelector").currentNode() is None
    assert user.run("applyButton").GetName() == "Head sharp"


def test_the_authors_weights_can_be_chosen(user, shared, add_volume, truth):
    user.pick("input1Selector", add_volume(truth.cropped(as_box((10, 10, 10), (18, 18, 18))), "Small"))
    user.type("weightsEdit", shared / "reference/mtvnet-parity/l2_x2/100_G.h5")
    result = user.run("applyButton")
    assert arrayFromVolume(result).shape == (16, 16, 16)
    assert result.GetAttribute("SuperResolution.Weights") == "100_G.h5"
    assert "100_G.h5" in user.reads("reportLabel")


def test_adapting_reaches_the_method_and_its_outcome_is_reported(user, head, gui):
    assert not user.can_use("adaptMinutesBox")
    user.pick("methodBox", "MTVNet")
    plain = gui.results.Record.of(user.run("applyButton"))
    user.click("adaptBox")
    user.type("adaptMinutesBox", 0.02)
    adapted = gui.results.Record.of(user.run("applyButton"))
    assert (plain.request.adapt_minutes, adapted.request.adapt_minutes) == (0, 0.02)
    (note,) = set(adapted.report["notes"]) - set(plain.report["notes"])
    assert note in user.reads("reportLabel")
    user.pick("methodBox", "INR")
    assert not user.can_use("adaptBox") and user.can_use("applyButton")


def test_slice_thickness_comes_from_dicom_unless_it_is_typed(user, host, head):
    user.pick("profileBox", "Gaussian")
    from_spacing = arrayFromVolume(user.run("applyButton"))
    user.type("thicknessBox", 6)
    typed = arrayFromVolume(user.run("applyButton"))
    user.click("defaultsButton")
    user.pick("profileBox", "Gaussian")
    host.dicom_values["1.0", "0018,0050"] = "6.0 "
    head.SetAttribute("DICOM.instanceUIDs", " ".join(f"1.{number}" for number in range(8)))
    assert "6 mm thick" in user.reads("inputLabel")
    np.testing.assert_array_equal(arrayFromVolume(user.run("applyButton")), typed)
    assert np.abs(typed - from_spacing).max() > 10


def test_the_report_says_which_profile_was_assumed_and_why(user, host, head):
    host.dicom_values |= {("1.0", "0008,0060"): "MR", ("1.0", "0018,0023"): "2D", ("1.0", "0018,0050"): "3.5"}
    head.SetAttribute("DICOM.instanceUIDs", " ".join(f"1.{number}" for number in range(8)))
    user.run("applyButton")
    assert all(words in user.reads("reportLabel") for words in ("DICOM header says 2D MRI", "3.5 mm thick"))
