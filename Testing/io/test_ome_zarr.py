import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from ome_zarr_models.v05.image import Image

from SuperResolutionLib import io
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.zarr.ome import boxes
from Testing.io.samples import assert_same_anatomy, random_volume


@given(shape=st.tuples(*[st.integers(1, 20)] * 3), edge=st.integers(2, 24))
def test_blocks_cover_each_voxel_once(shape, edge):
    counts = np.zeros(shape, int)
    for box in boxes(shape, edge):
        counts[box] += 1
    assert (counts == 1).all()


def test_levels_are_valid_means_in_the_same_place(tmp_path):
    volume = random_volume((3, 4, 262), "float32", turned=False)
    io.write_volume(volume, tmp_path / "a.ome.zarr")
    group = zarr.open_group(tmp_path / "a.ome.zarr", mode="r")
    datasets = Image.from_zarr(group).ome_attributes.multiscales[0].datasets
    assert [group[dataset.path].shape for dataset in datasets] == [(3, 4, 262), (2, 2, 131), (1, 1, 66)]
    padded = np.pad(volume.voxels, [(0, 1), (0, 0), (0, 0)], "edge")
    np.testing.assert_allclose(group["1"][:], padded.reshape(2, 2, 2, 2, 131, 2).mean((1, 3, 5)), atol=1e-3)
    scale, translation = datasets[1].coordinateTransformations
    np.testing.assert_allclose(scale.scale, 2 * volume.grid.spacing)
    np.testing.assert_allclose(translation.translation[::-1], volume.grid.to_lps([0.5] * 3))


def test_version_04_with_time_and_channel_axes(tmp_path):
    voxels = random_volume((10, 6, 7)).voxels.reshape(1, 2, 5, 6, 7)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [{"type": "scale", "scale": [1, 1, 30, 20, 10]}, {"type": "translation", "translation": [0, 0, 3e3, 0, 0]}]
    multiscale = {"version": "0.4", "axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": steps}]}
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes={"multiscales": [multiscale]})
    group.create_array("s0", data=voxels, chunks=(1, 1, 2, 4, 4))
    with pytest.raises(SuperResolutionError, match="--channel"):
        io.read_volume(tmp_path / "a.zarr")
    matrix = np.column_stack([np.diag([0.01, 0.02, 0.03]), [0, 0, 3]])
    assert_same_anatomy(io.read_volume(tmp_path / "a.zarr", channel=1), voxels[0, 1], matrix)
    lazy = io.open_source(tmp_path / "a.zarr", channel=0).frames[0].voxels
    np.testing.assert_array_equal(np.concatenate([lazy[k : k + 1, :, :] for k in range(5)]), voxels[0, 0])


def test_missing_chunks_and_newer_versions_are_refused(tmp_path):
    volume = random_volume((2, 2, 200))
    volume.voxels[..., 128:] = 0
    io.write_volume(volume, tmp_path / "a.ome.zarr")
    (tmp_path / "a.ome.zarr/0/c/0/0/1").unlink()
    with pytest.raises(SuperResolutionError, match="chunks are missing"):
        io.read_volume(tmp_path / "a.ome.zarr")
    zarr.open_group(tmp_path / "a.ome.zarr").attrs["superresolution"] = {"format_version": 2}
    with pytest.raises(SuperResolutionError, match="newer version"):
        io.read_volume(tmp_path / "a.ome.zarr")


@pytest.mark.parametrize("order", ["zyx", "xyz", "yxz", "xzy"])
def test_axes_go_by_their_names_and_time_by_its_unit(tmp_path, order):
    frames, scales = random_volume((10, 6, 7)).voxels.reshape(2, 5, 6, 7), {"x": 1, "y": 2, "z": 5}
    axes = [{"name": "t", "type": "time", "unit": "millisecond"}]
    axes += [{"name": name, "type": "space", "unit": "millimeter"} for name in order]
    scale = [500, *map(scales.get, order)]
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": [10 * one for one in scale]}]
    multiscale = {"version": "0.4", "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes={"multiscales": [multiscale]})
    group.create_array("0", data=np.einsum(f"tzyx->t{order}", frames), chunks=(1, 2, 3, 4))
    source = io.open_source(tmp_path / "a.zarr")
    assert source.frame_step == 0.5
    assert_same_anatomy(source.in_memory().frames[1], frames[1], np.column_stack([np.diag([1, 2, 5]), [10, 20, 50]]))
    lazy = source.frames[0].voxels
    np.testing.assert_array_equal(np.concatenate([lazy[k : k + 1, :, :] for k in range(5)]), frames[0])
    np.testing.assert_array_equal(lazy[1:3, 2:5, 3:7], frames[0, 1:3, 2:5, 3:7])


def test_a_scale_that_was_corrected_after_writing_counts(tmp_path):
    io.write_volume(random_volume(), tmp_path / "a.zarr")
    group = zarr.open_group(tmp_path / "a.zarr")
    ome = group.attrs["ome"]
    ome["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"] = [3, 2, 1]
    group.attrs["ome"] = ome
    source = io.open_source(tmp_path / "a.zarr")
    assert source.grid.spacing == pytest.approx([3, 2, 1]) and "was changed" in source.notes[0]
