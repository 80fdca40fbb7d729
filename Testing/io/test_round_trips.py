import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.images import ijk_to_lps_of, to_image
from SuperResolutionLib.volume.grid import LPS_TO_RAS, as_box
from Testing.io.samples import assert_same_anatomy, axial_series, random_volume, volumes

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".mha", ".tif", ".ome.zarr"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(volume=volumes(), corner=st.tuples(*[st.integers(0, 1)] * 3))
def test_voxels_type_and_grid_survive_whole_and_in_parts(tmp_path_factory, suffix, volume, corner):
    path = tmp_path_factory.mktemp("trip") / f"scan{suffix}"
    io.write_volume(volume, path)
    back = io.read_volume(path)
    np.testing.assert_array_equal(back.voxels, volume.voxels, strict=True)
    np.testing.assert_allclose(back.grid.index_to_lps, volume.grid.index_to_lps, atol=1e-4)
    box = as_box(corner, np.add(corner, volume.grid.shape) - 1)
    np.testing.assert_array_equal(io.open_source(path).frames[0].voxels[box], volume.voxels[box])
    assert io.open_source(path).random_access == (suffix != ".nii.gz")


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", "/"])
@given(volume=volumes(("uint8", "int16", "uint16", "float32"), shears=(0.0, 0.8)))
def test_formats_that_hold_shear_keep_it(tmp_path_factory, suffix, volume):
    path = f"{tmp_path_factory.mktemp('trip')}/scan{suffix}"
    io.write_volume(volume, path)
    tolerance = 0.02 if suffix == "/" and volume.voxels.dtype.kind == "f" else 0
    assert_same_anatomy(io.read_volume(path), volume.voxels, volume.grid.ijk_to_lps, tolerance)


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif", ".ome.zarr"])
def test_other_formats_refuse_shear(tmp_path, suffix):
    with pytest.raises(SuperResolutionError, match=r"sheared.*--keep-tilt"):
        io.write_volume(random_volume(shear=0.8), tmp_path / f"scan{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [*SUFFIXES, "/"])
def test_4d_stays_4d(tmp_path, suffix):
    first = random_volume()
    source = io.Source(tuple(replace(first, voxels=first.voxels // n) for n in (1, 2, 3)), frame_step=2.5)
    io.write_source(source, f"{tmp_path}/scan{suffix}")
    back = io.open_source(f"{tmp_path}/scan{suffix}")
    np.testing.assert_array_equal(back.stacked(), source.stacked())
    np.testing.assert_allclose(back.grid.index_to_lps, first.grid.index_to_lps, atol=1e-4)
    assert suffix == "/" or back.frame_step == 2.5
    with pytest.raises(SuperResolutionError, match="3 frames"):
        io.read_volume(f"{tmp_path}/scan{suffix}")


@pytest.mark.parametrize("suffix", [*map(str.upper, SUFFIXES), ".Nii.gz", "/"])
def test_upper_case_spaces_and_other_alphabets(tmp_path, suffix):
    volume, path = random_volume(), f"{tmp_path}/Größe 頭 %d/mon écho{suffix}"
    io.write_volume(volume, path)
    assert_same_anatomy(io.read_volume(path), volume.voxels, volume.grid.ijk_to_lps)
    assert len(io.find_volumes(tmp_path)) == 1


@given(qform_code=st.integers(0, 2), sform_code=st.integers(0, 3), unit=st.sampled_from(["mm", "micron", "unknown"]))
def test_nifti_geometry_is_itks(tmp_path_factory, qform_code, sform_code, unit):
    path, volume = tmp_path_factory.mktemp("forms") / "scan.nii", random_volume(mirrored=True)
    image = nib.Nifti1Image(volume.voxels.T, None)
    image.header.set_qform(LPS_TO_RAS @ volume.grid.ijk_to_lps, qform_code)
    image.header.set_sform(random_volume(seed=1).grid.ijk_to_lps, sform_code)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    np.testing.assert_allclose(io.open_source(path).grid.ijk_to_lps, ijk_to_lps_of(sitk.ReadImage(path)), atol=1e-4)


def test_nan_in_nifti_stays_missing(tmp_path):
    volume = random_volume(dtype="float32")
    volume.voxels[2, 3, 4] = np.nan  # ITK would read it as 0, which in a CT is water
    nib.Nifti1Image(volume.voxels.T, np.eye(4)).to_filename(tmp_path / "scan.nii.gz")
    np.testing.assert_array_equal(io.read_volume(tmp_path / "scan.nii.gz").voxels, volume.voxels)


@pytest.mark.parametrize("name", ["scan.nhdr", "scan.mhd", "scan.nrrd", "scan.mha"])
@pytest.mark.parametrize("compressed", [False, True])
def test_detached_and_compressed_files(tmp_path, name, compressed):
    volume = random_volume()
    sitk.WriteImage(to_image(io.Source((volume,))), tmp_path / name, compressed)
    assert io.open_source(tmp_path / name).random_access != compressed
    assert_same_anatomy(io.read_volume(tmp_path / name), volume.voxels, volume.grid.ijk_to_lps)


def test_big_endian_nrrd_and_slicer_sequence(tmp_path):
    frames = np.arange(2 * 3 * 4 * 5, dtype=">i2").reshape(2, 3, 4, 5)
    header = {"space": "right-anterior-superior", "space directions": np.eye(3), "encoding": "raw"}
    nrrd.write(str(tmp_path / "big.nrrd"), frames[1].T, header)
    assert_same_anatomy(io.read_volume(tmp_path / "big.nrrd"), frames[1], LPS_TO_RAS)
    header |= {"kinds": ["list", *["domain"] * 3], "space directions": [[np.nan] * 3, *np.eye(3)]}
    nrrd.write(str(tmp_path / "scan.seq.nrrd"), np.moveaxis(frames.T, -1, 0), header)
    np.testing.assert_array_equal(io.open_source(tmp_path / "scan.seq.nrrd").stacked(), frames)


@pytest.mark.parametrize("name", ["scan.nii.gz", "scan.nrrd", "scan.mha", "scan.tif"])
def test_colour_needs_a_channel(tmp_path, name):
    colours = random_volume((5, 6, 21), "uint8").voxels.reshape(5, 6, 7, 3)
    sitk.WriteImage(sitk.GetImageFromArray(colours, isVector=True), tmp_path / name)
    with pytest.raises(SuperResolutionError, match=r"colour.*--channel"):
        io.read_volume(tmp_path / name, input_spacing=1)
    np.testing.assert_array_equal(io.read_volume(tmp_path / name, input_spacing=1, channel=2).voxels, colours[..., 2])
    grey = io.read_volume(tmp_path / name, input_spacing=1, channel="grey").voxels
    np.testing.assert_allclose(grey, colours @ [0.2126, 0.7152, 0.0722], atol=1e-3)


def test_reading_needs_only_what_is_installed_in_slicer(tmp_path):
    import tifffile

    volume = random_volume(dtype="uint16")
    for name in ("a.nii.gz", "b.NII", "c.nrrd", "d.mha", "e.tif"):
        io.write_volume(volume, tmp_path / name)
    axial_series(tmp_path / "f", volume.voxels)
    (tmp_path / "g").mkdir()
    for k, plane in enumerate(volume.voxels):
        tifffile.imwrite(tmp_path / f"g/{k}.tif", plane, compression="lzw")
    for name in ("a.nii.gz", "b.NII", "e.tif"):
        (tmp_path / f"cut-{name}").write_bytes((tmp_path / name).read_bytes()[:900])
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["nrrd", "zarr", "tqdm", "isal"]))
        from SuperResolutionLib import io
        assert not {"SimpleITK", "pydicom", "nibabel", "tifffile", "scipy", "torch"} & set(sys.modules)
        for path in io.find_volumes(sys.argv[1]):
            try:
                print(path.name, io.read_volume(path, input_spacing=1).voxels.sum())
            except ValueError as error:
                print(path.name, "cut short" in str(error))
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    expected = {path.name: str(path.name.startswith("cut-") or volume.voxels.sum()) for path in tmp_path.iterdir()}
    assert (dict(line.split() for line in done.stdout.splitlines()), done.stderr) == (expected, "")
