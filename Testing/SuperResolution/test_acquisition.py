"""What the worker is told of a scan from DICOM or BIDS is what the command line reads from the same files."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import slicer
from scipy import ndimage
from slicer.util import arrayFromVolume

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main as superres
from SuperResolutionLib.evaluation.phantom import thick_slice_scan
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.slices import AcquiredSlices
from Testing.host import scene
from Testing.host.dicom_import import load_series
from Testing.host.series import BALL_LPS, UNEVEN, t2_fields, write_series

EVEN = tuple(range(0, 40, 4))
both_imports = pytest.mark.parametrize("corrected", [True, False], ids=["with a transform", "without"])


def as_acquired(path):
    return io.open_source(path).frames[0].in_memory()


def assert_same_scan(ours, theirs):
    np.testing.assert_allclose(ours.grid.corners_lps(), theirs.grid.corners_lps(), atol=1e-3)
    assert ours.grid.shape == theirs.grid.shape
    assert ours.header == replace(theirs.header, thickness=pytest.approx(theirs.header.thickness))
    assert isinstance(ours.voxels, AcquiredSlices) == isinstance(theirs.voxels, AcquiredSlices)
    if isinstance(theirs.voxels, AcquiredSlices):
        np.testing.assert_array_equal(ours.voxels.slices, theirs.voxels.slices)
        np.testing.assert_allclose(ours.voxels.positions, theirs.voxels.positions, atol=1e-4)
        np.testing.assert_allclose(ours.voxels.thicknesses, theirs.voxels.thicknesses, atol=1e-4)
    else:
        np.testing.assert_array_equal(ours.voxels, theirs.voxels)


@both_imports
@pytest.mark.parametrize(("heights", "tilt"), [(EVEN, 0), (EVEN, 20), (UNEVEN, 0), (UNEVEN, -20)])
def test_a_series_arrives_as_acquired_in_either_place(host, head, sent, tmp_path, heights, tilt, corrected):
    node = load_series(host, write_series(tmp_path, heights, tilt, Modality="MR", MRAcquisitionType="2D"), corrected)
    read = as_acquired(tmp_path)
    assert read.header.acquisition_type == "2D" and read.header.patient
    assert_same_scan(sent(node)["inputs"][0], read)
    assert_same_scan(sent(head, node)["inputs"][1], read)


@both_imports
def test_the_real_tilted_ct_arrives_as_the_command_line_reads_it(user, host, sent, shared, tmp_path, corrected):
    with zipfile.ZipFile(path := shared / "volumes/formats/ct_gantrytilt_unequal_dicom.zip") as archive:
        archive.extractall(tmp_path)
    node = load_series(host, [file for file in tmp_path.rglob("*") if file.is_file()], corrected)
    assert_same_scan(sent(node)["inputs"][0], as_acquired(path))


@both_imports
def test_the_result_is_the_command_lines_and_lies_where_the_anatomy_is(user, host, gui, tmp_path, corrected):
    node = load_series(host, write_series(tmp_path / "series", tilt_degrees=20), corrected)
    user.pick("input1Selector", node)
    assert "slices 3.19 to 6.39 mm thick" in user.reads("inputLabel")
    assert ("follows DICOM" in user.reads("notesLabel")) != corrected
    motion = scene.move(node.GetParentTransformNode() or node, 0, (0, 0, 50))
    result = user.run("applyButton")

    assert result.GetParentTransformNode() is motion
    grid, voxels = gui.geometry.own_grid(result), arrayFromVolume(result)
    np.testing.assert_allclose(grid.to_lps(ndimage.center_of_mass(voxels > 500)), BALL_LPS, atol=0.5)
    assert superres(["run", str(tmp_path / "series"), "-o", str(tmp_path / "sharp.nrrd")]) == 0
    expected = io.read_volume(tmp_path / "sharp.nrrd")
    np.testing.assert_allclose(grid.corners_lps(), expected.grid.corners_lps(), atol=1e-3)
    np.testing.assert_allclose(voxels, expected.voxels, atol=1)


def test_a_tilted_scans_result_is_upright_so_that_slicer_measures_it_rightly(user, host, gui, tmp_path):
    user.pick("input1Selector", load_series(host, write_series(tmp_path, range(0, 50, 2), tilt_degrees=30)))
    assert not user.reads("notesLabel")
    result = user.run("applyButton")
    assert not gui.geometry.own_grid(result).is_sheared
    measured = arrayFromVolume(result).sum() / 1000 * np.prod(result.GetSpacing())  # Slicer's volume of a voxel
    assert measured == pytest.approx(4 / 3 * np.pi * 8**3, rel=0.03)


def test_an_enhanced_file_brings_the_thickness_that_the_database_does_not_see(host, add_volume, sent, shared):
    read = as_acquired(path := shared / "volumes/formats/mr_enhanced_multiframe.dcm")
    host.dicom_files["1.0"], host.dicom_values["1.0", "0028,0008"] = str(path), "8"
    node = add_volume(read, "Enhanced")
    node.SetAttribute("DICOM.instanceUIDs", "1.0")
    assert sent(node)["inputs"][0].header == replace(read.header, thickness=1.2)


def test_the_transform_alone_places_the_slices_where_the_database_lacks_them(user, host, sent, tmp_path):
    node = load_series(host, write_series(tmp_path, tilt_degrees=20))
    host.dicom_values.clear()
    node.Modified()
    volume, read = sent(node)["inputs"][0], as_acquired(tmp_path)
    np.testing.assert_allclose(volume.voxels.positions, read.voxels.positions, atol=1e-4)
    np.testing.assert_allclose(volume.grid.corners_lps(), read.grid.corners_lps(), atol=1e-3)


def test_uncorrected_slices_move_with_a_hardened_motion(user, host, sent, tmp_path):
    node = load_series(host, write_series(tmp_path, tilt_degrees=20), corrected=False)
    scene.move(node, 90, (0, 0, 7))
    node.HardenTransform()
    turned = as_acquired(tmp_path).grid.corners_lps() @ np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]) + (0, 0, 7)
    np.testing.assert_allclose(sent(node)["inputs"][0].grid.corners_lps(), turned, atol=1e-3)


def test_a_series_that_was_evened_out_on_its_own_grid_is_not_corrected_twice(user, host, gui, sent, tmp_path):
    node = load_series(host, write_series(tmp_path), corrected=False)
    heights, voxels = np.linspace(0, UNEVEN[-1], len(UNEVEN)), arrayFromVolume(node)
    voxels[:] = np.apply_along_axis(lambda column: np.interp(heights, UNEVEN, column), 0, voxels)
    slicer.util.arrayFromVolumeModified(node)
    volume = sent(node)["inputs"][0]
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert (volume.header.modality, volume.header.thickness) == ("CT", None)


def test_what_dicom_says_of_the_acquisition_arrives_as_on_the_command_line(host, user, sent, tmp_path):
    fields = {"AcquisitionMatrix": [16, 0, 0, 18], "MRAcquisitionType": "2D", "BodyPartExamined": "HEAD", **t2_fields()}
    node = load_series(host, write_series(tmp_path, np.arange(0, 8, 0.75).tolist(), **fields))  # thinner than a pixel
    ours = sent(node)["inputs"][0]
    assert_same_scan(ours, as_acquired(tmp_path))
    assert (ours.header.thickness, ours.header.sampled_band, ours.header.echo_time) == (0.75, (1, 0.5, 0.5), 100)


def test_a_corrected_spacing_of_an_ordinary_series_stands(user, host, sent, tmp_path):
    node = load_series(host, write_series(tmp_path, EVEN))
    node.SetSpacing(1, 1, 5)
    np.testing.assert_allclose(sent(node)["inputs"][0].grid.spacing_ijk, (1, 1, 5))


def test_two_patients_are_refused_before_apply(user, host, tmp_path):
    for selector, patient in (("input1Selector", "one"), ("input2Selector", "another")):
        user.pick(selector, load_series(host, write_series(tmp_path / patient, EVEN, PatientID=patient)))
    assert "different patients" in user.reads("problemLabel") and not user.can_use("applyButton")


def test_missing_slices_are_refused_as_on_the_command_line(user, host, tmp_path):
    user.pick("input1Selector", load_series(host, write_series(tmp_path, (0, 2, 4, 6, 200))))
    assert "has a gap of 194 mm" in user.reads("problemLabel") and not user.can_use("applyButton")


@pytest.mark.parametrize("name", ["T2w.nii.gz", "T2w.nrrd"])
def test_a_file_brings_its_sidecar_until_it_is_resampled(user, host, sent, truth, tmp_path, name):
    io.write_volume(thick_slice_scan(truth, axis=1), tmp_path / name)
    fields = {"Modality": "MR", "MRAcquisitionType": "2D", "SliceThickness": 3}
    (tmp_path / "T2w.json").write_text(json.dumps(fields))
    node = host.logics["Volumes"].AddArchetypeVolume(str(tmp_path / name), "T2w", 0)
    header = sent(node)["inputs"][0].header
    assert header == as_acquired(tmp_path / name).header and (header.thickness, header.slice_axis) == (3, 1)
    assert "3 mm thick, according to the BIDS sidecar" in user.reads("inputLabel")
    slicer.util.updateVolumeFromArray(node, arrayFromVolume(node).repeat(2, axis=0))
    node.SetSpacing(1, 4, 0.5)
    assert sent(node)["inputs"][0].header == Header()


def test_the_result_is_a_new_series_of_the_same_study_and_modality(user, host, tmp_path):
    node = load_series(host, write_series(tmp_path / "t2", EVEN, Modality="MR", FrameOfReferenceUID="1.2.3"))
    user.pick("input1Selector", node)
    user.pick("outputSelector", load_series(host, write_series(tmp_path / "other", EVEN, PatientID="other")))
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(user.run("applyButton"))
    assert hierarchy.GetItemParent(item) == hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node))
    stated = {name: hierarchy.GetItemAttribute(item, name) for name in hierarchy.GetItemAttributeNames(item)}
    assert {name: value for name, value in stated.items() if name.startswith("DICOM.")} == {
        "DICOM.Modality": "MR",
        "DICOM.FrameOfReferenceUID": "1.2.3",
        "DICOM.SeriesDescription": "Super-resolution estimate: Ball",
    }
    assert not hierarchy.GetItemUIDNames(item)
