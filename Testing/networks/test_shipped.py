"""The built-in weights, and adapting them to a scan."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy import ndimage

from SuperResolutionLib import load_model, pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.networks.loading import SHIPPED_WEIGHTS
from SuperResolutionLib.networks.mtvnet.unrolled.problem import Problem
from SuperResolutionLib.networks.mtvnet.unrolled.stage import Block
from SuperResolutionLib.networks.weights import save_weights
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.physics.scan import Scan
from SuperResolutionLib.physics.separable import SeparableOperator
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.training import adapting
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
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


def problem_of(volume):
    scan, tile = describe(volume)[0], volume.grid.with_spacing(HEAD.grid.spacing)
    return Problem.of([scan], [SeparableOperator(scan, tile, torch.device("cpu"))], tile)


@torch.no_grad()
def test_no_block_is_dead_and_neither_are_the_context_level_and_the_carriers():
    model, problem = load_model("shipped"), problem_of(scan_of(HEAD, (4, 1, 1)))
    transformer, whole = model.stages[0].transformer, model(problem)
    parts = [module for module in model.modules() if isinstance(module, Block)]
    parts += [transformer.context_level, *(layer.among_carriers for layer in transformer.layers)]
    assert len(parts) == 18
    for part in parts:
        with patch.object(part, "forward", lambda members, *rest: members):
            assert (model(problem) - whole).norm() > 0.005 * (whole - problem.start()).norm()


@torch.no_grad()
def test_a_mirrored_view_is_the_result_for_the_mirrored_scan():
    model, scan = load_model(), scan_of(HEAD, (1, 4, 2))
    problem, mirrored = problem_of(scan), problem_of(replace(scan, voxels=scan.voxels[::-1, ::-1].copy()))
    expected = model(replace(mirrored, noise=problem.noise)).flip(0, 1)
    assert (model(replace(problem, mirrored=(0, 1))) - expected).abs().max() < 1e-3 < (model(problem) - expected).max()


def test_a_smooth_scan_that_was_never_blurred_is_not_sharpened(monkeypatch):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48,) * 3), 1.2)
    fine = Volume(
        ndimage.gaussian_filter(np.sign(ndimage.gaussian_filter(texture, 2)), 0.9), Grid.axis_aligned((48,) * 3)
    )
    scan = scan_of(fine, (2, 2, 2), "sinc")
    assert gain(scan, fine) > 0
    monkeypatch.setattr(Scan, "profile_uncertainty", 1.0)
    assert gain(scan, fine) < -1


def test_a_skull_at_a_clinical_ratio_is_solved_on_wider_voxels_and_loses_its_terraces(monkeypatch):
    z, y, x = np.ogrid[0:60:0.5, -12:12:0.5, 0:80:0.5]
    inside = [(0.5 + edge - np.sqrt((z + 30) ** 2 + y**2 + x**2)).clip(0, 1) for edge in (86, 80, 73)]
    fine = Volume(-1000 + 1040 * inside[0] + 1200 * (inside[1] - inside[2]), Grid.axis_aligned((120, 48, 160), 0.5))
    scan = scan_of(fine, (12, 1, 1))

    def misplaced(voxels):
        return ((voxels > 600) != (fine.voxels > 600)).sum()

    whole = restored(scan, fine, profile="gaussian", exact=True).volume
    assert misplaced(whole.voxels) < 0.5 * misplaced(resample(scan.voxels, scan.grid, fine.grid))
    box = np.s_[40:70, 10:30, 90:150]
    part = restored(scan, fine, profile="gaussian", exact=True, region=fine.grid.cropped(box).corners_lps()).volume
    np.testing.assert_allclose(part.voxels, whole.voxels[box], atol=0.05)


@pytest.mark.parametrize("profile", ["gaussian", "box"])
def test_a_real_skull_at_a_clinical_ratio_has_its_bone_in_place(shared, profile):
    head = read_volume(shared / "volumes/test/ct_head_invesalius.nii.gz").voxels[-60:, :64, :64].astype("f4")
    grid = Grid.axis_aligned(head.shape)
    fine = Volume(resample(head, grid, grid.with_spacing(0.5)), grid.with_spacing(0.5))
    scan = scan_of(fine, (12, 1, 1), profile)
    estimates = restored(scan, fine).volume.voxels, resample(scan.voxels, scan.grid, fine.grid)
    ours, spline = (((voxels > 300) != (fine.voxels > 300)).sum() for voxels in estimates)
    assert ours < 0.65 * spline


def test_a_job_unlike_the_weights_training_gets_a_note(tmp_path):
    model, weights = load_model(), tmp_path / "model.safetensors"
    save_weights(model, weights, replace(model.info, trained_scale=2.0))
    assert not restored(scan_of(HEAD, (2, 2, 2)), HEAD, weights=weights).notes
    assert "every axis 2 times" in restored(scan_of(HEAD, (4, 1, 1)), HEAD, weights=weights).notes[0]


@pytest.mark.parametrize("cells", [100, 2000, 10**6])
def test_working_in_place_and_in_slabs_gives_what_training_computes(monkeypatch, cells):
    monkeypatch.setattr("SuperResolutionLib.networks.mtvnet.unrolled.stage._SLAB_CELLS", cells)
    model, problem = load_model(), problem_of(scan_of(HEAD, (4, 1, 1)))
    expected = model(problem).detach()
    with torch.no_grad():
        assert (model(problem) - expected).abs().max() < 1e-4


def test_weights_that_overflow_give_an_error_and_no_result(tmp_path):
    model = load_model()
    with torch.no_grad():
        model.stages[0].entry.weight.mul_(1e37)
    save_weights(model, weights := tmp_path / "model.safetensors")
    with pytest.raises(SuperResolutionError, match="not finite"):
        restored(scan_of(HEAD, (4, 1, 1)), HEAD, weights=weights)


@pytest.mark.parametrize(
    ("modality", "ratio", "method"), [("", 4, "mtvnet"), ("CT", 16, "mtvnet"), ("PT", 4, "edge"), ("MR", 24, "mtvnet")]
)
def test_auto_takes_the_network_only_for_what_it_has_learnt(modality, ratio, method):
    scan = replace(scan_of(HEAD, (ratio, 1, 1)), header=Header(modality=modality))
    assert plan_for(Inputs.of(scan), Request()).method == method
    assert plan_for(Inputs.of(scan), Request(weights="shipped")).method == "mtvnet"


def test_it_merges_but_does_not_adapt_to_a_merge():
    scans = [scan_of(HEAD, ratios) for ratios in ((4, 1, 1), (1, 4, 1), (1, 1, 4))]
    merged, single = pipeline.enlarge(scans, Request("mtvnet")), restored(scans[0], HEAD)
    assert np.std(merged.volume.voxels - HEAD.voxels) < 0.7 * np.std(single.volume.voxels - HEAD.voxels)
    with pytest.raises(SuperResolutionError, match="adapts to one scan"):
        pipeline.enlarge(scans, Request(adapt_minutes=1))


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
    monkeypatch.setattr(adapting, "_RECIPE", replace(adapting._RECIPE, learning_rate=0.03))
    scan = scan_of(HEAD, (4, 1, 1))
    adapted = restored(scan, HEAD, adapt_minutes=0.3)
    assert "did not help" in adapted.notes[0]
    assert np.array_equal(adapted.volume.voxels, restored(scan, HEAD).volume.voxels)


def test_a_scan_too_small_to_adapt_to_is_still_enlarged():
    small = make_phantom((24, 24, 24))
    assert restored(scan_of(small, (4, 1, 1)), small, adapt_minutes=5).notes[0].startswith("Not adapted")
