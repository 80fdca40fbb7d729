"""The default method must not move, lose or invent anything. Values are Hounsfield units, distances millimetres."""

import numpy as np
import pytest
from scipy import ndimage

from SuperResolutionLib import pipeline
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

FINE = Grid.axis_aligned((64, 64, 64))
POSITION = np.stack(np.indices(FINE.shape), -1)
MIDDLE = (31.2, 32.4, 30.7)


def distance(centre=MIDDLE):
    return np.linalg.norm(POSITION - centre, axis=-1)


def ball(radius, centre=MIDDLE):
    return (radius + 0.5 - distance(centre)).clip(0, 1)


def noise(shape, deviation):
    return np.random.default_rng(0).normal(0, deviation, shape)


BODY = -1000 + 1040 * ball(27)


class Scanner:
    def __init__(self, spacing, profile, told):
        self.acquisition = Acquisition.named(FINE.with_spacing(spacing), profile)
        self.grid = self.acquisition.grid
        self.request = Request(spacing=1, profile=profile if told else "auto")

    def scan(self, anatomy, deviation=0):
        return self.acquisition.observe(anatomy, FINE) + noise(self.grid.shape, deviation)

    def restore(self, scan):
        return pipeline.run([Volume(scan.astype("f4"), self.grid)], self.request).volume.voxels

    def __call__(self, anatomy, deviation=0):
        return self.restore(self.scan(anatomy, deviation))


@pytest.fixture(
    params=[((4, 1, 1), "box", False), ((1, 1, 4), "gaussian", True), (2, "gaussian", False), (2, "box", True)],
    ids=["thick", "thick-told", "isotropic", "isotropic-told"],
)
def scanner(request):
    return Scanner(*request.param)


@pytest.mark.parametrize("contrast", [-40, 150])
def test_a_small_lesion_keeps_its_total_contrast(scanner, contrast):
    lesion = contrast * ball(2.5)
    added = scanner(BODY + lesion, 10) - scanner(BODY, 10)
    assert added[distance() < 10].sum() == pytest.approx(lesion.sum(), rel=0.1)


def test_a_ball_keeps_its_volume_and_its_units(scanner):
    result = scanner(BODY + 260 * ball(15), 5)
    assert (result > 170).sum() == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.02)
    assert result[distance() < 9].mean() == pytest.approx(300, abs=3)


def test_a_ramp_shows_no_seam(scanner):
    long = Grid.axis_aligned(np.array([136, 72, 136]) // scanner.grid.spacing, scanner.grid.spacing)

    def ramp(grid):
        return grid.to_lps(np.stack(np.indices(grid.shape), -1)) @ [3.0, 1.0, 2.0]

    result = pipeline.run([Volume(ramp(long), long)], scanner.request).volume
    error = (result.voxels - ramp(result.grid))[12:-12, 12:-12, 12:-12]
    assert np.abs(error).max() < 0.001 * np.ptp(result.voxels)


def test_pure_noise_is_not_amplified(scanner):
    assert scanner.restore(noise(scanner.grid.shape, 20)).std() <= 20


def test_a_flat_region_gains_no_structure(scanner):
    """Under a thousandth of the step that encloses it."""
    assert scanner(BODY)[distance() < 12].std() < 1


def test_a_thin_bone_wall_stays_closed(scanner):
    result = scanner(BODY + 1200 * (ball(18) - ball(16.5)), 10)
    rooms, _ = ndimage.label(result < 200)
    assert 0 != rooms[31, 32, 31] != rooms[0, 0, 0]


@pytest.mark.parametrize("metal", [3071, 20000])
def test_metal_does_not_ring(scanner, metal):
    """Interpolation leaves a dark halo of several percent of the metal's value, which reads as a loosened implant."""
    scan = scanner.scan(BODY + (metal - 40) * ball(5))
    around = distance() < 20
    halo, spline_halo = (
        40 - voxels[around].min() for voxels in (scanner.restore(scan), resample(scan, scanner.grid, FINE))
    )
    assert halo < min(spline_halo, 0.01 * metal)


@pytest.mark.parametrize("padding", [-2000, -3024])
def test_padding_leaves_the_anatomy_alone(scanner, padding):
    scan = scanner.scan(BODY, 10)
    centres = scanner.grid.to_lps(np.stack(np.indices(scan.shape), -1))
    outside = np.hypot(*np.moveaxis(centres[..., :2] - 31.5, -1, 0)) > 31.5
    padded = scanner.restore(np.where(outside, padding, scan))
    assert np.abs(padded - scanner.restore(scan))[distance() < 27].mean() < 3
    assert np.abs(padded - scanner.restore(np.where(outside, -1000, scan)))[distance() < 27].max() < 3
    assert padded[0, 0, 0] == padding
