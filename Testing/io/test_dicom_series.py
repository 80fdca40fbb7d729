"""DICOM series that are not one plain stack."""

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from Testing.io.samples import (
    MR,
    assert_round_and_in_place,
    assert_same_anatomy,
    axial_series,
    dicom_slice,
    doubled,
    random_volume,
    save_series,
    tilted_sphere_series,
    written_images,
)

VOXELS = random_volume((6, 8, 10), "uint16").voxels // 16


def one_pass(value, heights, first_number=1, **attributes):
    plane, attributes = np.full((8, 10), value, np.int16), {"SliceThickness": 3} | attributes
    return [dicom_slice(plane, (0, 0, z), InstanceNumber=n, **attributes) for n, z in enumerate(heights, first_number)]


@pytest.mark.parametrize("shift", [1.5, 0.7, 16.5, 15])
@pytest.mark.parametrize("common", [{}, MR], ids=["CT", "MR"])
@pytest.mark.parametrize(
    "told_by", [{"AcquisitionNumber": (1, 2)}, {"ContrastBolusAgent": ("", "Iodine")}], ids=["number", "agent"]
)
def test_overlapping_phases_are_offered_as_series(tmp_path, shift, common, told_by):
    first, second = ({name: values[n] for name, values in told_by.items()} | common for n in (0, 1))
    heights = 3.0 * np.arange(10)
    save_series(tmp_path, one_pass(340, heights, **first) + one_pass(100, heights + shift, 11, **second))
    with pytest.raises(SuperResolutionError, match=r"--series from: 1\.1 .*acquisition 1.*1\.2 .*acquisition 2"):
        io.open_source(tmp_path)
    for series, value in (("1.1", 340), ("1.2", 100)):
        np.testing.assert_array_equal(io.read_volume(tmp_path, series=series).voxels, np.full((10, 8, 10), value))


@pytest.mark.parametrize("told_by", ["order", "order, there and back", "time", "order, with a number each"])
def test_phases_that_no_attribute_names_are_found_too(tmp_path, told_by):
    heights = 3.0 * np.arange(10)
    first, second = one_pass(340, heights), one_pass(100, (heights + 1.5)[:: -1 if "back" in told_by else 1], 11)
    if told_by == "time":
        for n, (early, late) in enumerate(zip(first, second, strict=True)):
            early.update({"AcquisitionTime": "101500", "InstanceNumber": 2 * n})
            late.update({"AcquisitionTime": "101540", "InstanceNumber": 2 * n + 1})
            del early.SliceThickness, late.SliceThickness
    for dataset in first + second if "number" in told_by else ():
        dataset.AcquisitionNumber = dataset.InstanceNumber
    assert np.unique(io.read_volume(save_series(tmp_path, first + second), series="1.2").voxels) == [100]


@pytest.mark.parametrize(
    ("blocks", "common"),
    [
        ([range(0, 12, 3), range(12, 24, 3), range(24, 36, 3)], {}),
        ([range(0, 21, 3), range(18, 36, 3)], {}),
        ([range(0, 36, 6), range(3, 36, 6)], MR),
        ([[z] for z in range(0, 36, 3)], {}),
    ],
    ids=["rotations of a sequential CT", "blocks that meet", "odd and even MRI slices", "a number each"],
)
def test_acquisitions_that_make_up_one_stack_stay_together(tmp_path, blocks, common):
    datasets = [
        one for n, block in enumerate(blocks) for one in one_pass(n, block, 20 * n, AcquisitionNumber=n, **common)
    ]
    assert io.open_source(save_series(tmp_path, datasets)).stacked().shape == (1, 12, 8, 10)


def series_of_frames(folder, frames, **common):
    """`frames` gives each frame's attributes, as a function of the slice."""
    datasets = [
        dicom_slice(VOXELS[k] + n, (0, 0, 3 * k), **{"InstanceNumber": 6 * n + k} | common | attributes(k))
        for n, attributes in enumerate(frames)
        for k in range(6)
    ]
    return save_series(folder, datasets)


def test_each_frame_and_slice_keeps_its_own_values(tmp_path):
    frames = [
        lambda k, n=n: {"EchoTime": 10 + 70 * n, "DiffusionBValue": 1000.0 * n, "AcquisitionTime": f"10{n}00{k}"}
        for n in range(2)
    ]
    images = written_images(doubled(io.open_source(series_of_frames(tmp_path / "in", frames, **MR))), tmp_path / "out")
    found = [(image.EchoTime, image.DiffusionBValue, image.AcquisitionTime) for image in images]
    assert found == [(10 + 70 * n, 1000 * n, f"10{n}00{k // 2}") for n in range(2) for k in range(12)]
    assert not any("TemporalPositionIdentifier" in image for image in images)


@pytest.mark.parametrize(
    ("block", "group", "element", "kind", "value"),
    [
        ("SIEMENS MR HEADER", 0x0019, 0x0C, "IS", lambda b: b),
        ("GEMS_PARM_01", 0x0043, 0x39, "IS", lambda b: [10**9 + b, 8, 0, 0]),
        ("Philips Imaging DD 001", 0x2001, 0x03, "FL", float),
    ],
)
def test_private_b_values_sort_the_frames_and_become_public(tmp_path, block, group, element, kind, value):
    datasets = []
    for k, n in np.ndindex(6, 2):
        datasets.append(dicom_slice(VOXELS[k] + n, (0, 0, 3 * k), InstanceNumber=2 * k + (n + k) % 2, **MR))
        datasets[-1].private_block(group, block, create=True).add_new(element, kind, value(800 * n))
    source = io.open_source(save_series(tmp_path / "in", datasets))
    np.testing.assert_array_equal(source.stacked(), [VOXELS, VOXELS + 1])
    assert [image.DiffusionBValue for image in written_images(source, tmp_path / "out")] == [0] * 6 + [800] * 6


@pytest.mark.parametrize(
    ("attributes", "step"),
    [
        (lambda n: {"AcquisitionTime": f"1015{2.5 * n:04.1f}", "RepetitionTime": 4}, 2.5),
        (lambda n: {"AcquisitionTime": f"1015{2.01 * n:05.2f}", "RepetitionTime": 2000}, 2),
        (
            lambda n: {
                "AcquisitionDate": f"2024010{1 + (n > 0)}",
                "AcquisitionTime": ("235959", "000001", "000003")[n],
            },
            2,
        ),
        (lambda n: {"TriggerTime": 40 * n, "AcquisitionTime": "101500"}, 0.04),
        (lambda n: {"FrameReferenceTime": 30000 * n}, 30),
        (lambda n: {"RepetitionTime": 1500}, 1.5),
        (lambda n: {"RepetitionTime": 5, "MRAcquisitionType": "3D", "AcquisitionTime": "anon"}, 1),
    ],
    ids=["clock", "clock near TR", "midnight", "heartbeat", "PET", "TR", "unknown"],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_the_time_step_reaches_nifti(tmp_path, attributes, step):
    folder = series_of_frames(tmp_path / "in", [lambda k, n=n: attributes(n) for n in range(3)], **MR)
    io.write_source(io.open_source(folder), tmp_path / "out.nii")
    header = nib.load(tmp_path / "out.nii").header
    assert (header["pixdim"][4], header.get_xyzt_units()[1]) == (pytest.approx(step), "sec")


def test_uneven_frame_times_are_named_and_kept_in_nrrd(tmp_path):
    frames = [lambda k, time=time: {"FrameReferenceTime": time} for time in (5000, 15000, 60000)]
    source = io.open_source(series_of_frames(tmp_path / "in", frames))
    assert "10 to 45 s apart" in source.notes[0]
    io.write_source(source, tmp_path / "out.nrrd")
    assert io.open_source(tmp_path / "out.nrrd").frame_axis.values == ("5", "15", "60")


@pytest.mark.parametrize(
    "kind", ["1.3.46.670589.11.0.0.12.2", uid.RawDataStorage, uid.MRSpectroscopyStorage, uid.MRImageStorage]
)
def test_files_without_pixels_are_passed_over_but_a_cut_slice_is_not(tmp_path, kind):
    axial_series(tmp_path, VOXELS, prefix="IM_")
    extra = dicom_slice(VOXELS[0], (0, 0, 0), SOPClassUID=kind)
    del extra.PixelData, extra.ImagePositionPatient
    save_series(tmp_path, [extra], "XX_")
    np.testing.assert_array_equal(io.read_volume(tmp_path).voxels, VOXELS)
    cut = dicom_slice(VOXELS[0], (0, 0, 12))
    del cut.PixelData
    save_series(tmp_path, [cut], "last")
    with pytest.raises(SuperResolutionError, match="last0 is cut short"):
        io.read_volume(tmp_path)


def multi_frame(path, voxels, **attributes):
    dataset = dicom_slice(voxels[0], (-40, -40, 100), **attributes)
    dataset.NumberOfFrames, dataset.PixelData = len(voxels), voxels.tobytes()
    if dataset.Modality == "NM":
        dataset.DetectorInformationSequence = [detector := pydicom.Dataset()]
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient"):
            detector.add(dataset.pop(keyword))
    dataset.save_as(path, enforce_file_format=True)
    return path


SPECT = {"Modality": "NM", "SOPClassUID": uid.NuclearMedicineImageStorage}
RECONSTRUCTED = {"ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"], **SPECT}


@pytest.mark.parametrize("step", [4, -4])
@pytest.mark.parametrize("kind", [RECONSTRUCTED, {}], ids=["SPECT", "CT"])
def test_frames_follow_the_signed_spacing_between_slices(tmp_path, kind, step):
    volume = io.read_volume(multi_frame(tmp_path / "a.dcm", VOXELS, SpacingBetweenSlices=step, **kind))
    assert_same_anatomy(volume, VOXELS, np.column_stack([np.diag([1, 1, step]), (-40, -40, 100)]))


def test_gated_spect_is_4d_and_projections_are_no_slices(tmp_path):
    vectors = {"SliceVector": [1, 2, 3] * 2, "TimeSlotVector": [1, 1, 1, 2, 2, 2], "SpacingBetweenSlices": 4}
    source = io.open_source(multi_frame(tmp_path / "gated.dcm", VOXELS, **vectors, **RECONSTRUCTED))
    np.testing.assert_array_equal(source.stacked(), VOXELS.reshape(2, 3, 8, 10))
    projections = multi_frame(tmp_path / "raw.dcm", VOXELS, ImageType=["ORIGINAL", "PRIMARY", "TOMO"], **SPECT)
    with pytest.raises(SuperResolutionError, match="projections"):
        io.open_source(projections, input_spacing=4)


def test_frames_of_one_place_are_not_given_a_depth(tmp_path):
    with pytest.raises(io.MissingSpacingError):
        io.open_source(multi_frame(tmp_path / "film.dcm", VOXELS, FrameTime=40, SpacingBetweenSlices=4))


@pytest.mark.parametrize("label", ["MOSAIC", "VFRAME"])
@pytest.mark.parametrize("heights", [[0], [0, 0, 0], [0, 0.1, 0.3]], ids=["one", "still", "motion-corrected"])
def test_mosaics_are_named_and_their_unpacked_slices_are_read(tmp_path, label, heights):
    kind = {"ImageType": ["ORIGINAL", "PRIMARY", "M", label], "SliceThickness": 2, **MR}
    folder = save_series(tmp_path / "tiled", one_pass(1, heights, **kind))
    for path in (folder, folder / "IM0"):
        with pytest.raises(SuperResolutionError, match="is a mosaic"):
            io.open_source(path, input_spacing=1)
    folder = axial_series(tmp_path / "unpacked", VOXELS, **kind)
    for path in (folder, folder / "IM0"):
        assert_same_anatomy(io.read_volume(path), VOXELS, np.diag([1, 1, 2, 1]))


def test_a_tilt_is_kept_on_request_by_the_formats_that_can(tmp_path, capsys):
    words = ["run", str(tilted_sphere_series(tmp_path / "ct")), "--keep-tilt", "-o"]
    assert main([*words, str(tmp_path / "out.nrrd")]) == 0
    result = io.read_volume(tmp_path / "out.nrrd")
    assert result.grid.is_sheared
    assert_round_and_in_place(result)
    assert main([*words, str(tmp_path / "out.nii.gz")]) == 1 and "leave --keep-tilt out" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["out.nii.gz", "out.nrrd", "out.ome.zarr"])
def test_a_tilted_ct_comes_out_straight_and_round_without_being_asked(tmp_path, capsys, name):
    assert main(["run", str(tilted_sphere_series(tmp_path / "ct")), "-o", str(tmp_path / name)]) == 0
    assert "was straightened" in capsys.readouterr().out
    result = io.read_volume(tmp_path / name)
    assert not result.grid.is_sheared
    assert_round_and_in_place(result)


def test_a_mosaic_that_moved_by_a_slice_is_known_by_its_count_of_tiles(tmp_path):
    datasets = one_pass(1, [0, 3], **MR)
    for dataset in datasets:
        dataset.private_block(0x0019, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", 48)
    with pytest.raises(SuperResolutionError, match="is a mosaic"):
        io.open_source(save_series(tmp_path, datasets))
