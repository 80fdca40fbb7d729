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
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.progress import silent
from SuperResolutionLib.volume.grid import as_box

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
