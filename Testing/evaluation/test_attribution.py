from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch import nn

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation import attribution
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.evaluation.tile import tile_around
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.networks.mtvnet.config import Config
from SuperResolutionLib.networks.mtvnet.network import central_cube
from SuperResolutionLib.networks.outline import NetworkOutline
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.reconstruction import methods
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.intensity import IntensityScale
from SuperResolutionLib.volume.volume import Volume

CPU = torch.device("cpu")
NOISE = Volume(np.random.default_rng(0).random((30, 32, 34), np.float32), Grid.axis_aligned((30, 32, 34), (3, 2, 1)))


class Convolutions(nn.Module):
    """Each output voxel sees `depth` input voxels in every direction, and no more."""

    config = Config((16, 8), (4, 2), (4, 4), (1, 1), (2, 2), scale=2, window=2, carriers=2)

    def __init__(self, depth):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(*(part for _ in range(depth) for part in (nn.Conv3d(1, 1, 3, 1, 1), nn.Tanh())))

    def forward(self, cubes):
        return nn.functional.interpolate(central_cube(self.layers(cubes), 8), scale_factor=2)


def explained(monkeypatch, depth, index):
    monkeypatch.setattr(methods, "outline_network", lambda *_: NetworkOutline("fixed-scale", 1, 2, 8, 16, 2))
    monkeypatch.setattr(methods.NetworkMethod, "model", lambda _: Convolutions(depth))
    return attribution.attribution_map(NOISE, Request(device="cpu"), NOISE.grid.to_lps(index), region_edge=6, steps=8)


@pytest.mark.parametrize("index", [(14, 15, 20), (0, 31, 5)])
def test_the_map_fills_the_receptive_field_and_nothing_else(monkeypatch, index):
    indices = []
    for depth in (1, 3):
        result = explained(monkeypatch, depth, index)
        found = np.argwhere(result.volume.voxels)
        region = NOISE.grid.box_around(result.region.corners_lps())
        assert all(side.start <= at < side.stop for side, at in zip(region, index, strict=True))
        reach = NOISE.grid.box_around(result.region.corners_lps(), depth)
        assert as_box(found.min(axis=0), found.max(axis=0) + 1) == reach
        indices.append(result.diffusion_index)
    assert 0 < indices[0] < indices[1] < 100


def test_the_credits_add_up_to_the_edges_gained():
    def predict(voxels):
        return Convolutions(2)(voxels[None, None])[0, 0]

    sharp = NOISE.voxels[:16, :16, :16]
    strengths = [
        attribution.edge_strength(predict(torch.tensor(v))) for v in (sharp, ndimage.gaussian_filter(sharp, 1.2))
    ]
    credit = attribution.path_integral(predict, sharp, CPU, 50)
    assert credit.sum() == pytest.approx((strengths[0] - strengths[1]).item(), rel=0.01)


@pytest.mark.parametrize(("influential", "index"), [(1, 0.1), (250, 25), (1000, 100)])
def test_the_diffusion_index_is_the_share_of_equally_influential_voxels(influential, index):
    assert attribution.diffusion_index(np.arange(1000) < influential) == pytest.approx(index)


@pytest.mark.parametrize(("is_built_in", "ratio", "tilt"), [(False, 4, 0), (True, 4, 0), (True, 10, 0.3)])
def test_the_tile_that_is_explained_is_what_a_run_computes(small_weights, is_built_in, ratio, tilt):
    """The built-in network is tried on a mirrored scan, and on a tilted one that it solves on wider voxels."""
    fine = make_phantom((40, 32, 32))
    grid = fine.grid.with_spacing((ratio, 1, 1))
    placing = np.array([[-1, 0, 0, 31], [0, 1, tilt, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    scan = Volume(Acquisition.named(grid, "box").forward(fine.voxels.astype("f4"), fine.grid), grid.moved(placing))
    scan, point = (scan, (20, 16, 18)) if is_built_in else (thick_slice_scan(make_phantom((32, 32, 32))), (20, 9, 14))
    request = Request(weights=None if is_built_in else small_weights, device="cpu", exact=True)
    tile = tile_around(plan_for(Inputs.of(scan), request), scan, np.array(point), 8, CPU)
    result = pipeline.enlarge([scan], request).volume
    expected = IntensityScale.measure(scan).normalise(result.voxels[result.grid.box_around(tile.region.corners_lps())])
    np.testing.assert_allclose(tile.predict(torch.tensor(tile.voxels)).detach(), expected, atol=0.01)
    assert attribution.attribution_map(scan, request, point, steps=2).volume.voxels.max() == 1


def test_a_scan_that_a_run_gives_to_the_edge_prior_is_not_explained():
    with pytest.raises(SuperResolutionError, match="the method edge"):
        attribution.attribution_map(replace(NOISE, header=Header(modality="PT")), Request(), (9, 9, 9))


def test_the_command_writes_an_overlay_and_a_picture(small_weights, tmp_path, capsys):
    scan = thick_slice_scan(make_phantom((48, 64, 64)))
    io.write_volume(scan, tmp_path / "scan.nrrd")
    words = ["explain", str(tmp_path / "scan.nrrd"), "-o", str(tmp_path / "map.nii.gz"), f"--weights={small_weights}"]
    assert main([*words, "--ras=-44,-20,26", "--steps=3"]) == 0
    assert "Diffusion index" in capsys.readouterr().out
    overlay = io.read_volume(tmp_path / "map.nii.gz")
    np.testing.assert_allclose(overlay.grid.corners_lps(), scan.grid.corners_lps(), atol=1e-4)
    strongest = overlay.grid.to_lps(np.unravel_index(overlay.voxels.argmax(), overlay.grid.shape))
    assert np.abs(strongest - [44, 20, 26]).max() <= 6
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert main([*words, "--overwrite", "--voxel=0,0,99"]) == 1
    assert "outside" in capsys.readouterr().err


def test_a_flat_scan_has_nothing_to_explain(small_weights):
    flat = Volume(np.zeros(NOISE.grid.shape), NOISE.grid)
    with pytest.raises(SuperResolutionError, match="flat"):
        attribution.attribution_map(flat, Request(weights=small_weights), (5, 5, 5), steps=2)
