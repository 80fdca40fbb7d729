"""The built-in any-ratio weights, and adapting them to a scan."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from SuperResolutionLib.networks.mtvnet.ensemble import in_orientation

from SuperResolutionLib import load_model, pipeline
from SuperResolutionLib.calibration.calibrate import describe
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.networks.loading import SHIPPED_WEIGHTS
from SuperResolutionLib.networks.mtvnet import any_ratio, svhat
from SuperResolutionLib.networks.mtvnet.one_pass.inputs import AnyRatioInputs
from SuperResolutionLib.networks.mtvnet.one_pass.survey import Survey
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.training import adapting
from SuperResolutionLib.volume.grid import Grid, as_box, whole_box
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

HEAD = make_phantom((48, 64, 48))


def scan_of(fine, ratios, profile="gaussian"):
    grid = fine.grid.with_spacing(fine.grid.spacing * ratios)
    return Volume(Acquisition.named(grid, profile).forward(fine.voxels.astype("f4"), fine.grid), grid)


def restored(scan, fine, **options):
    return pipeline.enlarge([scan], Request("mtvnet", spacing=fine.grid.spacing_ijk, **options))


def gain(scan, fine, **options):
    errors = resample(scan.voxels, scan.grid, fine.grid), restored(scan, fine, **options).volume.voxels
    spline, ours = (np.mean((voxels - fine.voxels) ** 2) for voxels in errors)
    return 10 * np.log10(spline / ours)


def test_the_weights_are_small():
    assert sum(file.stat().st_size for file in SHIPPED_WEIGHTS.parent.iterdir()) < 8e6


@pytest.mark.parametrize("ratios", [(4, 1, 1), (1, 1, 2.4), (1, 8, 1), (2, 2, 2), (4, 4, 4), (3, 1.6, 1.5)])
def test_it_beats_interpolation_on_a_real_ct_and_more_so_when_told_the_profile(shared, ratios):
    fine = read_volume(shared / "volumes/test/ct_aorta_totalseg.nii.gz").cropped(np.s_[30:78, 30:94, 30:78])
    scan = scan_of(fine, ratios)
    assert 0.3 < gain(scan, fine) < gain(scan, fine, profile="gaussian")


def test_it_does_no_harm_to_a_smooth_scan():
    fine = Grid.axis_aligned((48, 48, 48))
    blob = Volume(np.exp(-((np.indices(fine.shape) - 23.1) ** 2).sum(0) / 72), fine)
    for ratios in ((4, 1, 1), (2, 2, 2)):
        assert np.abs(restored(scan_of(blob, ratios, "box"), blob).volume.voxels - blob.voxels).max() < 0.02


def test_the_thick_axis_may_be_any():
    turned = Volume(HEAD.voxels.transpose(1, 0, 2), Grid.axis_aligned((64, 48, 48)))
    first = restored(scan_of(HEAD, (1, 4, 1)), HEAD, exact=True).volume.voxels
    second = restored(scan_of(turned, (4, 1, 1)), turned, exact=True).volume.voxels
    assert np.abs(first.transpose(1, 0, 2) - second).max() < 0.01 * np.ptp(first)


@pytest.mark.parametrize("part", [any_ratio.ContextEmbedding, svhat.CarrierBranch])
def test_the_context_level_and_the_carriers_are_live(monkeypatch, part):
    scan = scan_of(HEAD, (2, 2, 2))
    whole = restored(scan, HEAD, exact=True).volume.voxels
    forward = part.forward
    monkeypatch.setattr(part, "forward", lambda *arguments: 0 * forward(*arguments))
    assert np.abs(restored(scan, HEAD, exact=True).volume.voxels - whole).max() > 1e-4 * np.ptp(whole)


def test_the_loaded_model_maps_context_cubes_to_cores():
    model = load_model(SHIPPED_WEIGHTS)
    cubes = torch.rand(2, 1, *[model.config.context] * 3)
    with torch.no_grad():
        cores = model(cubes)
    assert not model.training
    assert cores.shape == (2, 1, *[model.config.core] * 3)
    assert torch.allclose(cores.mean((2, 3, 4)), cubes[..., 8:-8, 8:-8, 8:-8].mean((2, 3, 4)), atol=1e-4)


@pytest.mark.parametrize(("mirrored", "order"), [((0,), (0, 1, 2)), ((1, 2), (2, 1, 0)), ((0, 1, 2), (1, 2, 0))])
def test_a_view_of_a_tile_is_that_tile_of_the_turned_scan(mirrored, order):
    model = load_model(SHIPPED_WEIGHTS)
    scan = scan_of(HEAD, (2.4, 1.6, 1))
    surveyed = Survey.of(describe(scan)[0])

    def tile(voxels, axes, start):
        coarse = Grid.axis_aligned(voxels.shape, scan.grid.spacing[axes])
        fine = coarse.with_spacing(HEAD.grid.spacing)
        acquisition = Acquisition.named(coarse, "box")
        inputs = AnyRatioInputs(
            replace(surveyed, voxels=voxels, acquisition=acquisition, texture=surveyed.texture[axes]), fine
        )
        return torch.from_numpy(inputs[as_box(start - 8, start + 40)])[None, None], inputs.conditions(start[None], 32)

    voxels, start, axes = surveyed.voxels[whole_box(scan.grid.shape)], np.array([8, 11, 8]), list(order)
    cubes, conditions = tile(voxels, [0, 1, 2], start)
    start = np.where(np.isin(range(3), mirrored), np.subtract(HEAD.grid.shape, 32) - start, start)
    turned_cubes, turned_conditions = tile(np.flip(voxels, mirrored).transpose(order).copy(), axes, start[axes])
    with torch.no_grad():
        viewed = in_orientation(model, mirrored, order, cubes, **conditions)[0, 0].numpy()
        expected = model(turned_cubes, **turned_conditions)[0, 0].numpy()
    assert np.abs(np.flip(viewed, mirrored).transpose(order) - expected).max() < 1e-4


@pytest.fixture
def a_second_a_step(monkeypatch):
    monkeypatch.setattr(adapting, "time", SimpleNamespace(monotonic=count().__next__))


def test_adapting_learns_the_scan_and_leaves_the_shared_weights_alone(a_second_a_step):
    scan = scan_of(HEAD, (4, 1, 1))
    before = gain(scan, HEAD, profile="gaussian")
    adapted = restored(scan, HEAD, profile="gaussian", adapt_minutes=0.4)
    assert adapted.notes[0].startswith("Adapted")
    assert np.mean((adapted.volume.voxels - HEAD.voxels) ** 2) < np.mean(
        (restored(scan, HEAD, profile="gaussian").volume.voxels - HEAD.voxels) ** 2
    )
    assert gain(scan, HEAD, profile="gaussian") == before


def test_adapting_that_does_harm_is_thrown_away(a_second_a_step, monkeypatch):
    monkeypatch.setattr(adapting, "_RATE", 0.1)
    scan = scan_of(HEAD, (4, 1, 1))
    adapted = restored(scan, HEAD, adapt_minutes=0.3)
    assert "did not help" in adapted.notes[0]
    assert np.array_equal(adapted.volume.voxels, restored(scan, HEAD).volume.voxels)


def test_a_scan_too_small_to_adapt_to_is_still_enlarged():
    small = make_phantom((24, 24, 24))
    assert restored(scan_of(small, (4, 1, 1)), small, adapt_minutes=5).notes[0].startswith("Not adapted")
