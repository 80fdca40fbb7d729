"""Each real file against a reader other than the one that the library uses for it."""

import zipfile

import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image, ImageSequence
from scipy.io import netcdf_file

from SuperResolutionLib import io
from SuperResolutionLib.io.images import ijk_to_lps_of
from SuperResolutionLib.volume.grid import LPS_TO_RAS
from Testing.io.samples import assert_same_anatomy


@pytest.fixture
def formats(shared):
    return shared / "volumes/formats"


@pytest.mark.parametrize(
    "name",
    [
        "fetal_t2_stack_run1.nii.gz",
        "fetal_t2_stack_run3.nii.gz",
        "fetal_t2_stack_run5.nii.gz",
        "mr_4d_one_frame.nii.gz",
        "mr_bigendian.nii",
        "mr_scl_slope_thick.nii.gz",
        "mr_sform_ne_qform.nii.gz",
        "mr_spine_oblique_thick.nii.gz",
        "mr_j2k_dicom",
        "mr_jpegls_dicom",
        "mr_rle_dicom",
    ],
)
def test_agrees_with_itk(formats, name):
    path = formats / name
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)
    volume = io.read_volume(path)
    assert volume.voxels.dtype == sitk.GetArrayViewFromImage(image).dtype
    assert_same_anatomy(volume, sitk.GetArrayFromImage(image), ijk_to_lps_of(image))


def test_enhanced_dicom_agrees_with_its_published_conversion(formats):
    volume, image = io.read_volume(formats / "mr_enhanced_multiframe.dcm"), nib.load(formats / "mr_4d_one_frame.nii.gz")
    assert_same_anatomy(volume, image.get_fdata()[..., 0].T, LPS_TO_RAS @ image.affine, 1e-3)
    assert volume.header.thickness == pytest.approx(1.2)


def test_nrrd_agrees_with_pynrrd(formats):
    voxels, header = nrrd.read(str(formats / "mr_thick_clinical.nrrd"), index_order="C")
    assert header["space"] == "left-posterior-superior"
    matrix = np.column_stack([*header["space directions"], header["space origin"]])
    assert_same_anatomy(io.read_volume(formats / "mr_thick_clinical.nrrd"), voxels, matrix)


@pytest.mark.parametrize("name", ["ct_padding3024.mha", "mr_t1_crop.mgz"])
def test_agrees_with_the_bytes(formats, name):
    import gzip
    import zlib

    content, volume = (formats / name).read_bytes(), io.read_volume(formats / name)
    if name.endswith(".mha"):
        text, packed = content.split(b"ElementDataFile = LOCAL\n")
        fields = {key: value.split() for key, value in (line.split(" = ") for line in text.decode().splitlines())}
        size, voxels = np.int_(fields["DimSize"]), np.frombuffer(zlib.decompress(packed), "<i4")
        axes = np.float64(fields["TransformMatrix"]).reshape(3, 3).T * np.float64(fields["ElementSpacing"])
        matrix = np.column_stack([axes, np.float64(fields["Offset"])])
    else:
        content = gzip.decompress(content)
        size, numbers = np.frombuffer(content, ">i4", 3, 4), np.frombuffer(content, ">f4", 15, 30)
        voxels, axes = np.frombuffer(content, ">i2", size.prod(), 284), numbers[3:12].reshape(3, 3).T * numbers[:3]
        matrix = LPS_TO_RAS[:3, :3] @ np.column_stack([axes, numbers[12:] - axes @ size / 2])
    assert_same_anatomy(volume, voxels.reshape(size[::-1]), matrix)


def test_minc_agrees_with_netcdf(formats):
    with netcdf_file(formats / "mr_minc1.mnc", mmap=False) as file:
        image, axes = file.variables["image"], [file.variables[f"{axis}space"] for axis in "xyz"]
        low, high = (file.variables[f"image-{end}"].data[:, None, None] for end in ("min", "max"))
        voxels = low + (high - low) * image.data.view(np.uint8) / 255
    assert image.dimensions == ("zspace", "yspace", "xspace")
    matrix = np.column_stack([np.diag([axis.step for axis in axes]), [axis.start for axis in axes]])
    assert_same_anatomy(io.read_volume(formats / "mr_minc1.mnc"), voxels, LPS_TO_RAS[:3, :3] @ matrix, 1e-6)


def test_nifti2_keeps_its_frames(formats):
    image, source = nib.load(formats / "mr_nifti2_4d.nii.gz"), io.open_source(formats / "mr_nifti2_4d.nii.gz")
    for frame, voxels in zip(source.in_memory().frames, image.get_fdata().T, strict=True):
        assert_same_anatomy(frame, voxels, LPS_TO_RAS @ image.affine)


def test_tiff_without_a_unit_needs_a_spacing(formats):
    with pytest.raises(io.MissingSpacingError, match="--input-spacing"):
        io.read_volume(formats / "uct_multipage.tif")
    with Image.open(formats / "uct_multipage.tif") as image:
        voxels = np.array([np.asarray(page) for page in ImageSequence.Iterator(image)])
    volume = io.read_volume(formats / "uct_multipage.tif", input_spacing=(1, 2, 3))
    assert_same_anatomy(volume, voxels, np.diag([1, 2, 3, 1]))


def test_every_tilted_slice_lies_where_its_header_says(formats):
    path = formats / "ct_gantrytilt_unequal_dicom.zip"
    volume, on_the_grid = io.read_volume(path), 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            dataset = pydicom.dcmread(archive.open(name))
            far_corner = dataset.ImagePositionPatient + 511 * dataset.PixelSpacing[0] * np.array(
                dataset.ImageOrientationPatient
            ).reshape(2, 3).sum(0)
            k, j, i = volume.grid.to_index(far_corner)
            assert (j, i) == pytest.approx((511, 511), abs=0.01)
            assert -0.5 < k < volume.grid.shape[0] - 0.5
            if abs(k - round(k)) < 1e-3:
                on_the_grid += 1
                np.testing.assert_array_equal(volume.voxels[round(k)], dataset.pixel_array)
    assert on_the_grid >= 14
    assert (volume.voxels[:, 0, 0] == -1500).all()


def test_minc_keeps_its_time_step(tmp_path):
    with netcdf_file(tmp_path / "a.mnc", "w") as file:
        axes = {"time": 2.5, "zspace": 3.0, "yspace": 2.0, "xspace": 1.0}
        for name, step in axes.items():
            file.createDimension(name, 2)
            variable = file.createVariable(name, "d", (name,))
            variable.step, variable.spacing = step, "regular__"
        for name in ("image", "image-min", "image-max"):
            file.createVariable(name, "f", tuple(axes) if name == "image" else ("time",))[:] = 1
    source = io.open_source(tmp_path / "a.mnc")
    assert (source.frame_step, *source.grid.spacing) == (2.5, 3, 2, 1)
