import numpy as np
import pytest
import tifffile

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from Testing.io.samples import random_volume

VOXELS = random_volume((12, 6, 7), "uint16").voxels


def slice_folder(folder):
    folder.mkdir()
    for k, plane in enumerate(VOXELS):
        tifffile.imwrite(folder / f"bone_rec{k + 1}.TIF", plane)
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (1 / 20, 1 / 30), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 40}},
        {"imagej": True, "resolution": (50, 100 / 3), "metadata": {"unit": "mm", "spacing": 0.04}, "byteorder": ">"},
        {
            "ome": True,
            "compression": "lzw",
            "metadata": {"axes": "ZYX", "PhysicalSizeX": 20, "PhysicalSizeY": 30, "PhysicalSizeZ": 40},
        },
    ],
)
def test_calibration_is_read_in_millimetres(tmp_path, options):
    tifffile.imwrite(tmp_path / "scan.tif", VOXELS, **options)
    volume = io.read_volume(tmp_path / "scan.tif")
    np.testing.assert_array_equal(volume.voxels, VOXELS, strict=True)
    np.testing.assert_allclose(volume.grid.spacing_ijk, [0.02, 0.03, 0.04])


def test_written_calibration_is_imagejs(tmp_path):
    io.write_volume(random_volume(), tmp_path / "scan.tif")
    with tifffile.TiffFile(tmp_path / "scan.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["unit"]) == ("ZYX", "mm")
        assert (*file.pages.first.resolution, file.imagej_metadata["spacing"]) == pytest.approx((1 / 0.7, 1 / 0.9, 2.5))


def test_pages_appended_one_by_one(tmp_path):
    for plane in VOXELS:
        tifffile.imwrite(tmp_path / "scan.tif", plane, append=True, resolution=(72, 72))
    with pytest.raises(io.MissingSpacingError):
        io.read_volume(tmp_path / "scan.tif")
    np.testing.assert_array_equal(io.read_volume(tmp_path / "scan.tif", input_spacing=1).voxels, VOXELS)


@pytest.mark.parametrize("truncate", [False, True])
def test_hyperstack(tmp_path, truncate):
    stack = VOXELS.reshape(2, 3, 2, 6, 7)
    tifffile.imwrite(tmp_path / "scan.tif", stack, imagej=True, truncate=truncate, metadata={"axes": "TZCYX"})
    source = io.open_source(tmp_path / "scan.tif", input_spacing=1, channel=1)
    np.testing.assert_array_equal(source.stacked(), stack[:, :, 1])


def test_slices_in_natural_order_with_strays_ignored(tmp_path):
    folder = slice_folder(tmp_path / "bone")
    tifffile.imwrite(folder / "bone_rec_spr.tif", VOXELS[0, :3])
    (folder / "bone_rec.log").write_text("Pixel Size (um)=9")
    (folder / "._bone_rec1.TIF").write_bytes(b"\0\5\26\7")
    np.testing.assert_array_equal(io.read_volume(folder, input_spacing=0.009).voxels, VOXELS)
    assert io.find_volumes(tmp_path) == [folder]


def test_a_missing_or_odd_slice_is_named(tmp_path):
    folder = slice_folder(tmp_path / "bone")
    tifffile.imwrite(folder / "bone_rec5.TIF", VOXELS[0, :3])
    with pytest.raises(SuperResolutionError, match=r"bone_rec5\.TIF differs"):
        io.read_volume(folder, input_spacing=1)
    (folder / "bone_rec5.TIF").unlink()
    with pytest.raises(SuperResolutionError, match=r"missing.*rec4\.TIF and bone_rec6"):
        io.read_volume(folder, input_spacing=1)


def test_a_folder_of_stacks_is_several_volumes(tmp_path):
    paths = [tmp_path / f"scan{number}.tif" for number in (2, 10)]
    for path in paths:
        tifffile.imwrite(path, VOXELS)
    assert io.find_volumes(tmp_path) == paths


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, (VOXELS.astype(int) - 32768).astype(np.int16)),
        ({"cf": 0, "c0": -1000, "c1": 0.5}, (VOXELS / 2 - 1000).astype(np.float32)),
        ({"cf": 1, "c0": 1, "c1": 0, "c2": 0.25}, (1 + VOXELS.astype(float) ** 2 / 4).astype(np.float32)),
    ],
    ids=["signed", "line", "parabola"],
)
def test_imagejs_calibration_of_values(tmp_path, fields, expected):
    tifffile.imwrite(tmp_path / "scan.tif", VOXELS, imagej=True, metadata={"axes": "ZYX", **fields})
    (tmp_path / "slices").mkdir()
    for k, plane in enumerate(VOXELS):
        tifffile.imwrite(tmp_path / f"slices/{k}.tif", plane, imagej=True, metadata=fields)
    for name in ("scan.tif", "slices"):
        np.testing.assert_array_equal(io.read_volume(tmp_path / name, input_spacing=1).voxels, expected, strict=True)


def test_a_calibration_curve_is_refused_by_name(tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", VOXELS, imagej=True, metadata={"cf": 7, "c0": 1})
    with pytest.raises(SuperResolutionError, match="calibrated by a curve"):
        io.open_source(tmp_path / "scan.tif", input_spacing=1)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("imagej", {"finterval": 500, "tunit": "ms"}), ("ome", {"TimeIncrement": 500, "TimeIncrementUnit": "ms"})],
)
def test_the_frame_interval_has_its_unit(tmp_path, kind, fields):
    tifffile.imwrite(
        tmp_path / "a.tif", VOXELS.reshape(2, 6, 6, 7), metadata={"axes": "TZYX", **fields}, **{kind: True}
    )
    assert io.open_source(tmp_path / "a.tif", input_spacing=1).frame_step == 0.5
