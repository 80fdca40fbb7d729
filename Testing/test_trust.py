"""No method may move, lose or invent anything. Values are Hounsfield units, distances millimetres.

No profile is given, as by default. Each measure that a fault could slip past is also shown to catch a mutant.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from SuperResolutionLib import pipeline
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.reconstruction import settings
from SuperResolutionLib.reconstruction.methods import EdgeMethod
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume import lattice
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


def texture(shape, deviation, sigma=1.5):
    values = ndimage.gaussian_filter(np.random.default_rng(7).normal(size=shape), sigma)
    return deviation * values / values.std()


BODY = -1000 + 1040 * ball(27)


class Scanner:
    def __init__(self, method, profile, *spacings):
        self.profile, self.spacings = profile, spacings
        self.request = Request(method=method, spacing=1, device="cpu", exact=True)

    def scan(self, anatomy, deviation=0):
        fine, rng, scans = Grid.axis_aligned(anatomy.shape), np.random.default_rng(0), []
        for grid in map(fine.with_spacing, self.spacings):
            voxels = Acquisition.named(grid, self.profile).forward(anatomy, fine) + rng.normal(0, deviation, grid.shape)
            scans.append(Volume(voxels.astype("f4"), grid))
        return scans

    def restore(self, scans):
        return pipeline.enlarge(scans, self.request).volume.voxels

    def __call__(self, anatomy, deviation=0):
        return self.restore(self.scan(anatomy, deviation))

    def interpolated(self, anatomy, deviation=0, order=3):
        first = self.scan(anatomy, deviation)[0]
        return resample(first.voxels, first.grid, Grid.axis_aligned(anatomy.shape), order)


SCANS = {"box": ("box", (4, 1, 1)), "gaussian": ("gaussian", (1, 1, 4)), "isotropic": ("gaussian", 2)}
SCANNERS = {f"{method}-{name}": (method, *scan) for method in ("edge", "inr", "mtvnet") for name, scan in SCANS.items()}
SCANNERS |= {f"{method}-merged": (method, "gaussian", (4, 1, 1), (1, 4, 1), (1, 1, 4)) for method in ("edge", "mtvnet")}


@pytest.fixture(params=SCANNERS)
def scanner(request):
    return Scanner(*SCANNERS[request.param])


def lesion_contrast(scanner, restore, contrast, deviation):
    """Within a lesion of 5 mm, over what B-spline interpolation keeps; and its total, over the truth's."""
    lesion = contrast * ball(2.5)
    ours, spline = (way(BODY + lesion, deviation) - way(BODY, deviation) for way in (restore, scanner.interpolated))
    return ours[distance() < 2].mean() / spline[distance() < 2].mean(), ours[distance() < 10].sum() / lesion.sum()


@pytest.mark.parametrize(("contrast", "deviation"), [(-40, 10), (40, 25), (15, 3)])
def test_a_small_faint_lesion_keeps_its_peak_and_its_total(scanner, contrast, deviation):
    peak, total = lesion_contrast(scanner, scanner, contrast, deviation)
    assert peak > 0.85 and total == pytest.approx(1, rel=0.1)


def test_that_measure_catches_a_prior_that_smooths_too_much(monkeypatch):
    monkeypatch.setattr(settings, "_NOISE_REGULARISATION", 1.5)
    scanner = Scanner(*SCANNERS["edge-box"])
    peak, total = lesion_contrast(scanner, scanner, 40, 25)
    assert peak < 0.85 and total == pytest.approx(1, rel=0.1)


def test_a_ball_keeps_its_volume_and_its_units(scanner):
    result = scanner(BODY + 260 * ball(15), 5)
    assert (result > 170).sum() == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.02)
    assert result[distance() < 9].mean() == pytest.approx(300, abs=3)


def seam(scanner, monkeypatch):
    """The largest change, over the texture's range, when the cuts between tiles move."""
    scans, results = scanner.scan(texture((72, 72, 72), 100)), []
    for longest in (60, 36):
        monkeypatch.setattr(lattice, "LONGEST_EDGE", longest)
        results.append(scanner.restore(scans))
    assert not np.array_equal(*results)
    return np.abs(np.subtract(*results)).max() / np.ptp(results[0])


def test_texture_does_not_depend_on_where_tiles_are_cut(scanner, monkeypatch):
    assert seam(scanner, monkeypatch) < 0.015


def test_that_measure_catches_tiles_without_context(monkeypatch):
    monkeypatch.setattr(EdgeMethod, "context", lambda *_: np.ones(3))
    assert seam(Scanner(*SCANNERS["edge-box"]), monkeypatch) > 0.03


def test_noise_is_not_amplified(scanner):
    assert scanner(BODY, 20)[distance() < 18].std() <= 20


def test_a_flat_region_gains_no_structure(scanner):
    """Under a thousandth of the step that encloses it."""
    assert scanner(BODY)[distance() < 12].std() < 1


def bands(scanner, restore):
    """In the brain of a head with a skull, from 6 mm below the bone: the largest error."""
    head = -1000 + 1040 * ball(30) + 1200 * (ball(28) - ball(24))
    return np.abs(restore(head) - 40)[distance() < 18].max()


def test_quiet_tissue_under_a_skull_gains_no_bands(scanner):
    assert bands(scanner, scanner) < 3


def test_that_measure_catches_a_linear_method():
    scanner = Scanner(*SCANNERS["edge-box"])
    assert bands(scanner, scanner.interpolated) > 20


def test_a_thin_bone_wall_stays_closed(scanner):
    result = scanner(BODY + 1200 * (ball(18) - ball(16.5)), 10)
    rooms, _ = ndimage.label(result < 200)
    assert 0 != rooms[31, 32, 31] != rooms[0, 0, 0]


@pytest.mark.parametrize("metal", [3071, 20000])
def test_metal_does_not_ring(scanner, metal):
    """Interpolation leaves a dark halo of several percent of the metal's value, which reads as a loosened implant."""
    anatomy = BODY + (metal - 40) * ball(5)
    halo, spline_halo = (40 - way(anatomy)[distance() < 20].min() for way in (scanner, scanner.interpolated))
    assert halo < min(spline_halo, 0.01 * metal)


def test_padding_leaves_the_anatomy_alone(scanner, request):
    if request.node.name.endswith("[mtvnet-merged]"):
        reason = "beside noiseless padding it removes less noise, which is one reason why auto does not merge with it"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))

    def with_corners(scan, value):
        centres = scan.grid.to_lps(np.stack(np.indices(scan.grid.shape), -1))
        return replace(scan, voxels=np.where(np.hypot(*(centres[..., :2] - 31.5).T).T > 31.5, value, scan.voxels))

    scans = scanner.scan(BODY, 10)
    padded, in_air = (scanner.restore([with_corners(scan, value) for scan in scans]) for value in (-3024, -1000))
    assert np.abs(padded - scanner.restore(scans))[distance() < 27].mean() < 3
    assert np.abs(padded - in_air)[distance() < 27].max() < 3
    assert padded[0, 0, 0] == -3024


def test_a_magnitude_image_gains_no_negative_values(scanner):
    assert scanner(texture(FINE.shape, 300).clip(0)).min() >= 0
