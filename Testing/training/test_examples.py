from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.networks.mtvnet.network import central_cube
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.training.cache import open_cache
from SuperResolutionLib.training.preparation import Sources, prepare_cache
from SuperResolutionLib.training.recipe import Recipe
from SuperResolutionLib.training.sources import make_examples
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume


def batch_of(entries, config, count=8, device="cpu", **fields):
    return make_examples(entries, config, Recipe(**fields), torch.device(device), 0).batch(3, range(count), count)


def block_mean_error(batch, config):
    """How far each core is from the block means of its truth, which is what a box profile gives."""
    return (central_cube(batch.cubes, config.core) - torch.nn.functional.avg_pool3d(batch.truth, config.scale)).abs()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_a_simulated_core_is_the_scan_of_its_truth(cache, configs, scale, device):
    config = replace(configs["fixed"], scale=scale, head_channels=(4, 4))
    batch = batch_of(open_cache(cache), config, device=device, profile="box")
    assert batch.cubes.shape == (8, 1, 16, 16, 16)
    assert batch.truth.std() > 0.1
    assert block_mean_error(batch, config).max() < 1e-4


def test_a_volume_thinner_than_a_core_is_mirrored(cache, configs):
    config = replace(configs["fixed"], context_sizes=(64, 32))
    assert block_mean_error(batch_of(open_cache(cache), config, 2, profile="box"), config).max() < 1e-4


def test_an_example_does_not_depend_on_how_the_batch_is_shared(cache, configs):
    def source():
        return make_examples(open_cache(cache), configs["fixed"], Recipe(), torch.device("cpu"), 0)

    whole = source().batch(5, range(4), 4)
    assert torch.equal(source().batch(5, range(2, 4), 4).cubes, whole.cubes[2:])
    assert not torch.equal(source().batch(6, range(4), 4).cubes, whole.cubes)


def test_patches_favour_the_foreground(configs, tmp_path):
    voxels = np.pad(make_phantom((20, 20, 20)).voxels, 35)
    io.write_volume(Volume(voxels, Grid.axis_aligned(voxels.shape)), tmp_path / "small.nii")
    batch = batch_of(prepare_cache(Sources(tmp_path / "small.nii"), tmp_path / "cache"), configs["fixed"], 40)
    assert (batch.truth.flatten(1).amax(1) > 0.1).float().mean() > 0.75


def write_pair(folder, ratios, shift_mm=0.0):
    """One anatomy, scanned coarsely and, in other units, finely on a turned, mirrored grid."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 48, 48)), 2.5).astype(np.float32)
    anatomy = Volume(noise / noise.std(), Grid.axis_aligned(noise.shape))
    coarse = anatomy.grid.with_spacing(ratios)
    voxels = Acquisition.named(coarse, "box").forward(anatomy.voxels, anatomy.grid)
    io.write_volume(Volume(voxels, coarse), folder / "coarse" / "knee.nrrd")

    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xy", [8, 95], degrees=True).as_matrix() * [0.9, -0.9, 0.9]
    matrix[:3, 3] = 23.5 - matrix[:3, :3] @ np.full(3, 31.5)
    grid = Grid((64, 64, 64), matrix)
    voxels = ndimage.affine_transform(anatomy.voxels, grid.index_map_to(anatomy.grid), 0, grid.shape, mode="reflect")
    matrix[:3, 3] += shift_mm
    io.write_volume(Volume(300 * voxels - 50, Grid(grid.shape, matrix)), folder / "fine" / "knee.nii")
    return Sources(folder / "fine", folder / "coarse")


@pytest.mark.parametrize("max_bytes", [None, 90_000])
def test_pairs_are_matched_in_patient_space_and_intensity(configs, tmp_path, max_bytes):
    sources = replace(write_pair(tmp_path, 2), max_bytes=max_bytes)
    batch = batch_of(prepare_cache(sources, tmp_path / "cache", 2), configs["fixed"])
    assert batch.truth.std() > 0.1
    assert block_mean_error(batch, configs["fixed"]).mean() < 0.002


def test_thick_slice_pairs_serve_the_any_ratio_network_only(configs, tmp_path):
    entries = prepare_cache(write_pair(tmp_path, (1, 3, 1)), tmp_path / "cache")
    batch = batch_of(entries, configs["any"], 2)
    ratios = batch.conditions["description"][0, :3].exp().tolist()
    assert ratios == pytest.approx([3 / 0.9, 1 / 0.9, 1 / 0.9], rel=0.01)
    assert 0 < batch.spline_error.max() < 0.01 * batch.truth.var()
    with pytest.raises(SuperResolutionError, match="--scale 2"):
        batch_of(entries, configs["fixed"])


@pytest.mark.parametrize(("shift_mm", "complaint"), [(9, "register them first"), (500, "do not overlap")])
def test_a_pair_that_does_not_line_up_is_refused(tmp_path, shift_mm, complaint):
    with pytest.raises(SuperResolutionError, match=f"knee.*{complaint}"):
        prepare_cache(write_pair(tmp_path, 2, shift_mm), tmp_path / "cache", 2)


@pytest.mark.parametrize(("network", "ratios"), [("fixed", 2), ("any", (1, 1, 3))])
def test_the_command_trains_on_pairs(untrained, distance, plain, tmp_path, network, ratios):
    pair = write_pair(tmp_path, ratios)
    words = [pair.data, "--coarse", pair.coarse, "-o", tmp_path / "run", "--weights", untrained[network], "--steps=2"]
    assert main(["train", *map(str, words), "--batch-size=2"]) == 0
    assert distance(tmp_path / "run" / "model.safetensors", untrained[network]) > 0


def test_a_scan_without_a_partner_is_named(scans, tmp_path):
    with pytest.raises(SuperResolutionError, match=r"no partner for .*ben.*knee"):
        prepare_cache(Sources(scans, write_pair(tmp_path, 2).coarse), tmp_path / "cache", 2)
