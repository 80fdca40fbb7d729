import shutil

import highdicom
import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.images import ijk_to_lps_of
from SuperResolutionLib.volume.grid import whole_box
from SuperResolutionLib.volume.upright import made_upright
from Testing.io import samples
from Testing.io.samples import IDENTIFIERS, assert_same_anatomy, axial_series, dicom_slice, random_volume, save_series

VOXELS = random_volume((6, 8, 10), "uint16").voxels // 16


def test_tilted_uneven_sphere_is_round_and_in_place(tmp_path):
    source = io.open_source(samples.tilted_sphere_series(tmp_path))
    volume = source.frames[0].cropped(whole_box(source.grid.shape))
    assert volume.grid.is_sheared
    assert "tilt of 20.0" in source.notes[0] and "taken where it lies" in source.notes[1]
    straight = made_upright(volume)
    assert not straight.grid.is_sheared
    for result in (volume, straight):
        samples.assert_round_and_in_place(result)
        assert result.voxels[result.voxels != -3024].min() > -1100


def test_rescale_of_each_slice_thickness_and_pixel_shape(tmp_path):
    common = {"RescaleIntercept": -10.5, "SliceThickness": 1.5, "PixelSpacing": [0.5, 0.25]}
    datasets = [dicom_slice(plane, (0, 0, 2 * k), RescaleSlope=k + 1, **common) for k, plane in enumerate(VOXELS)]
    volume = io.read_volume(save_series(tmp_path, datasets))
    assert_same_anatomy(volume, VOXELS * np.arange(1, 7)[:, None, None] - 10.5, np.diag([0.25, 0.5, 2, 1]))
    assert volume.header.thickness == 1.5


def test_a_missing_slice_leaves_the_others_in_place(tmp_path):
    datasets = [dicom_slice(plane, (0, 0, 2 * k)) for k, plane in enumerate(VOXELS) if k != 2]
    volume = io.read_volume(save_series(tmp_path, datasets))
    np.testing.assert_array_equal(np.delete(volume.voxels, 2, 0), np.delete(VOXELS, 2, 0))
    np.testing.assert_allclose(volume.grid.ijk_to_lps, np.diag([1, 1, 2, 1]), atol=1e-9)


def test_strays_copies_and_scouts_are_ignored_from_any_way_in(tmp_path):
    folder = axial_series(tmp_path / "export/DICOM/1", VOXELS)
    (folder / "README.txt").write_text("Not for diagnosis")
    (folder / "._IM0.dcm").write_bytes(b"\0\5\26\7")
    shutil.copy(folder / "IM0", folder / "IM0 copy")
    save_series(folder, [dicom_slice(VOXELS[0], (0, 0, 0), (0, 1, 0, 0, 0, -1))], "scout")
    report = dicom_slice(VOXELS[0], (0, 0, 0), series=9, SOPClassUID=uid.BasicTextSRStorage, Modality="SR")
    del report.PixelData, report.Rows
    save_series(tmp_path / "export", [report], "report")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "export")
    for path in (folder, tmp_path / "export", folder / "IM3", archive):
        np.testing.assert_array_equal(io.read_volume(path).voxels, VOXELS)
    assert io.find_volumes(tmp_path / "export") == [folder]


def test_several_series_are_listed_without_identifiers(tmp_path):
    axial_series(tmp_path, VOXELS, series=3, SeriesDescription="Bone")
    axial_series(tmp_path, VOXELS[:4] + 1, prefix="B", series=5)
    with pytest.raises(SuperResolutionError, match=r"--series.*3 \(CT, Bone, axial, 6 slices\); 5 \(") as refusal:
        io.read_volume(tmp_path)
    assert not any(value[:6] in str(refusal.value) for value in IDENTIFIERS.values())
    np.testing.assert_array_equal(io.read_volume(tmp_path, series=5).voxels, VOXELS[:4] + 1)


def test_repeated_positions_are_frames_unless_their_type_differs(tmp_path):
    for name, second in (("time", {}), ("phase", {"ImageType": ["ORIGINAL", "PRIMARY", "P"]})):
        axial_series(tmp_path / name, VOXELS + 7, prefix="A", InstanceNumber=2, **second)
        axial_series(tmp_path / name, VOXELS, prefix="B", InstanceNumber=1)
    np.testing.assert_array_equal(io.open_source(tmp_path / "time").stacked(), [VOXELS, VOXELS + 7])
    with pytest.raises(SuperResolutionError, match=r"1\.1 .*1\.2"):
        io.open_source(tmp_path / "phase")
    (tmp_path / "time/A0").unlink()
    with pytest.raises(SuperResolutionError, match="incomplete"):
        io.open_source(tmp_path / "time")


@pytest.mark.parametrize("syntax", ["lossless JPEG", "deflated", "implicit, no file header"])
def test_transfer_syntaxes(tmp_path, syntax):
    for k, plane in enumerate(VOXELS):
        dataset = dicom_slice(plane, (0, 0, k), RescaleSlope=1, RescaleIntercept=-1024)
        if syntax == "lossless JPEG":
            dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
            dataset.PixelData = pydicom.encaps.encapsulate(
                [imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=16)]
            )
            dataset["PixelData"].VR = "OB"
        elif syntax == "deflated":
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        else:
            del dataset.file_meta
        old = syntax.startswith("implicit")
        dataset.save_as(tmp_path / f"{k}", implicit_vr=old, enforce_file_format=not old)
    np.testing.assert_array_equal(io.read_volume(tmp_path).voxels, VOXELS.astype(int) - 1024)


def test_colour_and_unplaced_slices_name_their_option(tmp_path):
    colours = random_volume((3, 4, 15), "uint8").voxels.reshape(3, 4, 5, 3)
    datasets = [dicom_slice(plane, (0, 0, 0), InstanceNumber=k) for k, plane in enumerate(colours)]
    for dataset in datasets:
        del dataset.ImagePositionPatient
    save_series(tmp_path, datasets)
    with pytest.raises(SuperResolutionError, match="--channel"):
        io.read_volume(tmp_path)
    with pytest.raises(SuperResolutionError, match="--input-spacing"):
        io.read_volume(tmp_path, channel=1)
    np.testing.assert_array_equal(io.read_volume(tmp_path, channel=1, input_spacing=1).voxels, colours[..., 1])


def test_derived_series_keeps_patient_study_and_frame_of_reference(tmp_path):
    folder = axial_series(tmp_path / "in", VOXELS, SpecificCharacterSet="ISO_IR 192", PatientName="Größe^頭", KVP=120)
    original, volume = pydicom.dcmread(folder / "IM0"), random_volume(dtype="float32")
    io.write_source(io.Source((volume,), dicom=io.open_source(folder).dicom), f"{tmp_path}/out/")
    written = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").iterdir())]
    for keyword in (*IDENTIFIERS, "StudyInstanceUID", "FrameOfReferenceUID", "SOPClassUID", "KVP"):
        assert all(dataset[keyword].value == original[keyword].value for dataset in written)
    assert len({dataset.SeriesInstanceUID for dataset in [original, *written]}) == 2
    assert len({dataset.SOPInstanceUID for dataset in [original, *written]}) == len(written) + 1
    assert written[0].ImageType[:2] == ["DERIVED", "SECONDARY"]
    other = highdicom.get_volume_from_series(written)
    assert_same_anatomy(volume, other.array.T, other.affine, 2000 / 65535 / 2 + 1e-3)


@pytest.mark.parametrize("modality", [None, "CT", "MR"])
def test_series_from_other_formats_is_anonymous_and_opens_in_itk(tmp_path, modality):
    volume = random_volume(dtype="float32")
    for name in "ab":
        io.write_source(io.Source((volume,)), f"{tmp_path}/{name}/", modality=modality)
    first, second = (pydicom.dcmread(next((tmp_path / name).iterdir())) for name in "ab")
    assert (first.PatientName, first.Modality) == ("Anonymous", modality or "OT")
    assert all(
        first[key].value != second[key].value for key in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID")
    )
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "a")))
    assert_same_anatomy(volume, sitk.GetArrayFromImage(image), ijk_to_lps_of(image), 0.02)


def test_padding_value_follows_the_rescale(tmp_path):
    dataset = dicom_slice(VOXELS[0].astype(np.int16), (0, 0, 0), RescaleSlope=1, RescaleIntercept=-1024)
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    io.write_source(io.Source((random_volume(),), dicom=dataset), f"{tmp_path}/out/")
    written = pydicom.dcmread(next((tmp_path / "out").iterdir()))
    assert written.PixelPaddingValue * written.RescaleSlope + written.RescaleIntercept == -3024
