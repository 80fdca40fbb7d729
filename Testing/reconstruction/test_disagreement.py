"""Merging series that differ in ways that no motion explains, as real ones do."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from SuperResolutionLib import pipeline
from SuperResolutionLib.calibration.calibrate import calibrate
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.reconstruction import error_model
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume.grid import as_box
from SuperResolutionLib.volume.volume import Volume
from SuperResolutionLib.volume.warp import warp

FLUID = np.s_[8:40, 8:40]
"""Within the top slices."""


def merged(volumes):
    return pipeline.enlarge(volumes, Request(spacing=1, device="cpu")).volume


@pytest.fixture(scope="module")
def pelvis(make_scanner):
    """Finely textured tissue under a pool of fluid, twice: with the fat shifted either way, as by chemical shift."""
    rng = np.random.default_rng(0)
    coarse, fat, fine = (ndimage.gaussian_filter(rng.normal(size=(48,) * 3), sigma) for sigma in (3, 2, 0.7))
    water = 300 + 80 * coarse / coarse.std() + 25 * fine / fine.std()
    scanners = []
    for shift in (-1, 1):
        anatomy = water + 400 * np.roll(fat > fat.std(), shift, 2)
        anatomy[32:] = 600
        scanners.append(make_scanner(anatomy))
    return scanners


def test_the_first_series_keeps_its_texture(pelvis):
    axial = pelvis[0].scan("axial")
    result = merged([axial, pelvis[1].scan("coronal", (90, 0, 0))])
    images = axial.voxels[1:7], result.voxels[6:30:4]
    given, kept = (np.median(np.abs(each - ndimage.gaussian_filter(each, (0, 1, 1)))) for each in images)
    assert 0.85 * given < kept < 1.3 * given


@pytest.mark.parametrize("extent", [48, 64], ids=["ends below it", "covers it once aligned"])
def test_a_brighter_top_slice_is_not_squeezed_into_a_white_band(pelvis, extent):
    axial = pelvis[0].scan("axial")
    axial.voxels[-1] *= 1.4
    coronal = pelvis[1].scan("coronal", (90, 0, 0), extent=extent, motion=pelvis[1].rigid(shift=(0, 0, -2.5)))
    column = merged([axial, coronal]).voxels[36:, *FLUID].mean(axis=(1, 2))
    assert column.min() > 0.95 * 600 and column.max() < 1.06 * 1.4 * 600


def test_a_series_that_moved_still_covers_all_that_it_saw_of_the_output(scanner):
    volumes = [
        scanner.scan("axial", extent=32),
        scanner.scan("moved", (90, 0, 0), motion=scanner.rigid(shift=(3, 0, 4))),
    ]
    plan = plan_for(Inputs.of(*volumes), Request(spacing=1))
    grid = calibrate(volumes, plan, (), silent).scans[1].grid
    corners = grid.to_index(plan.grid.corners_lps())
    assert (corners > -0.5).all() and (corners < np.subtract(grid.shape, 0.5)).all()


def test_a_real_bladder_that_is_brighter_in_the_top_slice_is_no_other_contrast_and_no_band(shared):
    axial, coronal = (
        read_volume(shared / f"volumes/exams/mr_prostate_x0001/{name}.nii.gz") for name in ("axial", "coronal")
    )
    box = as_box((0, 48, 48), (19, 192, 192))
    axial = replace(axial, voxels=axial.voxels[box], grid=axial.grid.cropped(box))
    result = pipeline.enlarge([axial, coronal], Request(device="cpu")).volume
    bladder = ndimage.binary_erosion(axial.voxels[-3:].min(axis=0) > 500, iterations=3)
    column, given = result.voxels[-18:, bladder].mean(axis=1), axial.voxels[-3:, bladder].mean(axis=1)
    assert 0.96 * given.min() < column.min() and column.max() < 1.06 * given.max()


def detail_held(result, series, turn, poses):
    """Of what a series shows along the other's normal: its rows, in either of the two."""
    seen = result.scan("again", turn, motion=poses.series).voxels
    wanted, found = (each - ndimage.gaussian_filter1d(each, 2, axis=1) for each in (series.voxels, seen))
    return 1 - np.var((wanted - found)[2:-2, 4:-4]) / np.var(wanted[2:-2, 4:-4])


@pytest.fixture(scope="module")
def disputed(pelvis):
    return {(0, 0, 0): pelvis[0].scan("axial"), (90, 0, 0): pelvis[1].scan("coronal", (90, 0, 0))}


@pytest.mark.parametrize("order", [1, -1])
def test_each_series_supplies_its_own_detail_in_either_order(disputed, make_scanner, scanner, order):
    given = [*disputed.items()][::order]
    result = pipeline.enlarge([series for _, series in given], Request(spacing=1))
    again = make_scanner(warp(result.volume.voxels, result.volume.grid, scanner.grid, 0))
    held = [detail_held(again, series, turn, poses) for (turn, series), poses in zip(given, result.poses, strict=True)]
    assert min(held) > 0.65 and [scan.kept for scan in result.scans] == pytest.approx(held, abs=0.2)


def test_another_shading_of_the_second_series_does_not_reach_the_result(scanner, make_scanner, monkeypatch):
    blotches = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48,) * 3), 3)
    blotches *= 30 / blotches.std()
    axial, plain = scanner.orthogonal()[:2]
    shaded, clean = make_scanner(scanner.anatomy + blotches).scan("coronal", (90, 0, 0)), merged([axial, plain]).voxels

    def share_of_blotches():
        return np.vdot(merged([axial, shaded]).voxels - clean, blotches) / np.vdot(blotches, blotches)

    share = share_of_blotches()
    monkeypatch.setattr(error_model, "systematic_share", lambda *_: 0.0)
    assert abs(share) < min(0.05, share_of_blotches() / 2)


def test_a_series_that_conflicts_nearly_everywhere_is_reported_as_left_out(scanner):
    axial, coronal, _ = scanner.orthogonal()
    moved = scanner.scan("moved", (90, 0, 0), motion=scanner.rigid(shift=(0, 0, 6)))
    coronal = replace(coronal, voxels=np.where(np.arange(48) < 12, coronal.voxels, moved.voxels))
    mask = Volume((np.indices((48, 48, 48))[2] < 11).astype("u1"), scanner.grid)
    result = pipeline.enlarge([axial, coronal], Request(spacing=1), masks=[mask])
    assert [scan.is_mostly_left_out for scan in result.scans] == [False, True]
    assert pipeline.enlarge([axial], Request(spacing=2)).scans[0].kept is None
