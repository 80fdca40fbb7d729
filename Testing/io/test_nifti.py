"""NIfTI against what nibabel and ITK make of the same files."""

import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.images import ijk_to_lps_of
from SuperResolutionLib.volume.grid import LPS_TO_RAS
from Testing.io.samples import assert_same_anatomy, doubled, random_volume

VOLUME = random_volume(mirrored=True)
SCANNER = LPS_TO_RAS @ VOLUME.grid.ijk_to_lps
REGISTRATION = np.array([[1.1, 0.05, 0, 30], [0, 0.9, 0.1, -20], [0.02, 0, 1.05, 10], [0, 0, 0, 1]])


def centre(matrix, image):
    return matrix @ [*(np.array(image.shape[:3]) - 1) / 2, 1]


def patched(path, **fields):
    """nibabel would repair these on saving."""
    nib.Nifti1Image(VOLUME.voxels.T, SCANNER).to_filename(path)
    content = path.read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.Nifti2Pair])
@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("order", "<>")
def test_a_header_with_its_image_is_one_scan_under_either_name(tmp_path, kind, packing, order):
    header = kind.header_class(endianness=order)
    kind(VOLUME.voxels.T, SCANNER, header, dtype="int16").to_filename(tmp_path / f"a.img{packing}")
    (tmp_path / "a.json").write_text(json.dumps({"SliceThickness": 2}))
    (tmp_path / "other.hdr").write_text("ENVI")
    assert io.find_volumes(tmp_path) == [tmp_path / f"a.hdr{packing}"]
    for name in ("a.hdr", "a.img"):
        volume = io.read_volume(tmp_path / f"{name}{packing}")
        assert_same_anatomy(volume, VOLUME.voxels, VOLUME.grid.ijk_to_lps)
        assert volume.header.thickness == 2
    (tmp_path / f"a.img{packing}").unlink()
    with pytest.raises(SuperResolutionError, match=r"without its \.img"):
        io.read_volume(tmp_path / f"a.hdr{packing}")


def test_analyze_has_its_usual_orientation_and_a_note(tmp_path):
    nib.AnalyzeImage(VOLUME.voxels.T, np.diag([1, 2, 3, 1])).to_filename(tmp_path / "a.hdr")
    source = io.open_source(tmp_path / "a.hdr")
    np.testing.assert_array_equal(source.stacked()[0], VOLUME.voxels)
    np.testing.assert_allclose(
        (LPS_TO_RAS @ source.grid.ijk_to_lps)[:3, :3], nib.load(tmp_path / "a.hdr").affine[:3, :3]
    )
    assert "left and right" in source.notes[0]


@pytest.mark.parametrize(("qform_code", "sform_code"), [(1, 4), (0, 4), (3, 0), (2, 2), (1, 1)])
@pytest.mark.parametrize("unit", ["mm", "micron"])
def test_each_form_comes_out_with_its_code_and_overlays_the_input(tmp_path, qform_code, sform_code, unit):
    scan = nib.Nifti1Image(VOLUME.voxels.T, None)
    scan.header.set_qform(SCANNER, qform_code)
    scan.header.set_sform(REGISTRATION @ SCANNER, sform_code)
    scan.header.set_xyzt_units(unit)
    scan.to_filename(tmp_path / "in.nii")
    io.write_source(doubled(io.open_source(tmp_path / "in.nii")), tmp_path / "out.nii.gz")
    result, millimetres = nib.load(tmp_path / "out.nii.gz"), {"mm": 1, "micron": 1e-3}[unit]
    for form, code in (("get_qform", qform_code), ("get_sform", sform_code)):
        if code:
            before, (after, kept) = getattr(scan.header, form)(), getattr(result.header, form)(coded=True)
            assert kept == code
            np.testing.assert_allclose(after[:3, :3], millimetres * before[:3, :3] / 2, atol=1e-4 * millimetres)
            np.testing.assert_allclose(centre(after, result)[:3], millimetres * centre(before, scan)[:3], rtol=1e-4)
    assert bool(result.header["sform_code"]) == bool(sform_code)


@pytest.mark.parametrize("suffix", [".nii", ".tif", ".ome.zarr", "/"])
@pytest.mark.parametrize("skewed", [(1, 2), (0, 1)])
def test_axes_a_hair_off_square_are_written_without_resampling(tmp_path, suffix, skewed):
    matrix = np.diag([1.0, 1, 4, 1])
    matrix[skewed] = 5e-4 * matrix[skewed[1], skewed[1]]
    sitk.WriteImage(sitk.GetImageFromArray(VOLUME.voxels), tmp_path / "in.mha")
    text = (tmp_path / "in.mha").read_bytes()
    directions = " ".join(map(str, (matrix[:3, :3] / [1, 1, 4]).T.ravel())).encode()
    text = text.replace(b"1 0 0 0 1 0 0 0 1", directions).replace(b"Spacing = 1 1 1", b"Spacing = 1 1 4")
    (tmp_path / "in.mha").write_bytes(text)
    source, output = io.open_source(tmp_path / "in.mha"), f"{tmp_path}/out{suffix}"
    assert source.grid.is_sheared
    io.write_source(source, output)
    assert_same_anatomy(io.read_volume(output), VOLUME.voxels, matrix)
    if suffix == ".nii":
        assert_same_anatomy(io.read_volume(output), VOLUME.voxels, ijk_to_lps_of(sitk.ReadImage(output)))


def test_a_half_turn_survives_the_quaternion(tmp_path):
    for axis in ([1, 0, 0], [0, 1, 1], [1, -2, 3]):
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(np.pi * np.array(axis) / np.linalg.norm(axis)).as_matrix()
        image = nib.Nifti1Image(VOLUME.voxels.T, None)
        image.header.set_qform(matrix, 1)
        image.to_filename(tmp_path / "a.nii")
        np.testing.assert_allclose(io.open_source(tmp_path / "a.nii").grid.ijk_to_lps, LPS_TO_RAS @ matrix, atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "spacing", "note"),
    [
        ({"pixdim": [1] * 8}, (0.7, 0.9, 2.5), "the sform's is used"),
        ({"qform_code": 1, "srow_x": 0, "srow_y": 0, "srow_z": 0}, (0.7, 0.9, 2.5), "sform of a.nii is not a valid"),
        ({"qform_code": 1, "quatern_b": 3}, (0.7, 0.9, 2.5), "qform of a.nii is not a valid"),
        ({"sform_code": 0, "pixdim": [1, 2, 2, 0, 1, 1, 1, 1]}, (2, 2, 1), "--input-spacing"),
    ],
)
def test_a_header_that_contradicts_itself_is_named(tmp_path, fields, spacing, note):
    source = io.open_source(patched(tmp_path / "a.nii", **fields))
    np.testing.assert_allclose(source.grid.spacing_ijk, spacing, rtol=1e-5)
    assert note in " ".join(source.notes)


@pytest.mark.parametrize(
    ("slope", "intercept", "line"), [(2, np.nan, (2, 0)), (0, 5, (1, 0)), (np.nan, 5, (1, 0)), (0.5, -7, (0.5, -7))]
)
def test_scaling_follows_the_formats_rules(tmp_path, slope, intercept, line):
    volume = io.read_volume(patched(tmp_path / "a.nii", scl_slope=slope, scl_inter=intercept))
    np.testing.assert_array_equal(volume.voxels, VOLUME.voxels * float(line[0]) + line[1])


@pytest.mark.parametrize(("unit", "written", "factor"), [("msec", "sec", 1e-3), ("hz", "hz", 1)])
def test_the_fourth_axis_keeps_its_step_start_and_kind(tmp_path, unit, written, factor):
    scan = nib.Nifti1Image(np.stack([VOLUME.voxels] * 3).T, SCANNER)
    scan.header.set_xyzt_units("mm", unit)
    scan.header["pixdim"][4], scan.header["toffset"] = 500, 250
    scan.to_filename(tmp_path / "in.nii")
    io.write_source(io.open_source(tmp_path / "in.nii"), tmp_path / "out.nii")
    header = nib.load(tmp_path / "out.nii").header
    assert (header["pixdim"][4], header["toffset"], header.get_xyzt_units()[1]) == (500 * factor, 250 * factor, written)
