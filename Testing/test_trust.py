"""No method may move, lose or invent anything. Values are Hounsfield units, distances millimetres.

No profile is given, as by default. Each measure that a fault could slip past is also shown to catch a mutant.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import ndimage

from SuperResolutionLib import pipeline
from SuperResolutionLib.networks.mtvnet.unrolled.network import UnrolledMTVNet
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.reconstruction import bounds, settings
from SuperResolutionLib.reconstruction.methods import EdgeMethod, UnrolledMethod
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume import lattice
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

MIDDLE = (31.2, 32.4, 30.7)
TILTED_MARGIN = 40
"""Pixels between the cube and the ends of tilted slices."""


def texture(shape, deviation, sigma=1.5):
    values = ndimage.gaussian_filter(np.random.default_rng(7).normal(size=shape), sigma)
    return deviation * values / values.std()


class Scanner:
    """Of a cube of about 64 mm. The method 'auto' runs as users get it, in half precision where that is native."""

    def __init__(self, method, profile, *spacings, pixel=1.0, tilt_degrees=0):
        self.profile, self.spacings, self.pixel, self.slope = profile, spacings, pixel, np.tan(np.radians(tilt_degrees))
        self.request = Request(method=method, spacing=pixel, device="cpu", exact=method != "auto")
        self.shape = (64,) * 3 if pixel == 1 else (round(65 / pixel), round(64 / pixel), round(64 / pixel))
        offsets = (np.arange(size) * pixel - middle for size, middle in zip(self.shape, MIDDLE, strict=True))
        self.distance = np.sqrt(sum(each**2 for each in np.ix_(*offsets)))
        self.body = -1000 + 1040 * self.ball(27)

    def ball(self, radius):
        return (radius + 0.5 - self.distance).clip(0, 1)

    def scan(self, anatomy, deviation=0, is_tilted=True):
        fine, rng, scans = Grid.axis_aligned(anatomy.shape, self.pixel), np.random.default_rng(0), []
        for grid in map(fine.with_spacing, self.spacings):
            voxels = Acquisition.named(grid, self.profile).forward(anatomy, fine)
            voxels = voxels + rng.normal(0, deviation, grid.shape)
            scans.append(self.tilted(voxels, grid) if self.slope and is_tilted else Volume(voxels.astype("f4"), grid))
        return scans

    def tilted(self, voxels, grid):
        """Each slice begins further along j than the one before, and is wide enough to hold the cube."""
        step = self.slope * grid.spacing[0] / self.pixel
        more, shearing = int(np.ceil(step * (len(voxels) - 1))) + TILTED_MARGIN, np.eye(4)
        shearing[1, [0, 3]] = step, -more
        padded = np.pad(voxels, ((0, 0), (more, TILTED_MARGIN), (0, 0)), "symmetric")
        # Cubic within the range of linear: the pixels lie elsewhere, but are as sharp and do not ring.
        slid = [ndimage.shift(plane, (-step * k, 0), mode="reflect") for k, plane in enumerate(padded)]
        near = [
            [
                ndimage.shift(way(plane, (3, 1)), (-step * k, 0), order=0, mode="reflect")
                for k, plane in enumerate(padded)
            ]
            for way in (ndimage.minimum_filter, ndimage.maximum_filter)
        ]
        return Volume(np.clip(slid, *np.array(near)).astype("f4"), Grid(padded.shape, grid.index_to_lps @ shearing))

    def restore(self, scans, shape=None):
        result = pipeline.enlarge(scans, self.request).volume
        return result.voxels[result.grid.box_of(Grid.axis_aligned(shape or self.shape, self.pixel))]

    def __call__(self, anatomy, deviation=0):
        return self.restore(self.scan(anatomy, deviation), anatomy.shape)

    def interpolated(self, anatomy, deviation=0, order=3):
        first = self.scan(anatomy, deviation, is_tilted=False)[0]
        return resample(first.voxels, first.grid, Grid.axis_aligned(anatomy.shape, self.pixel), order)


SCANS = {"box": ("box", (4, 1, 1)), "gaussian": ("gaussian", (1, 1, 4)), "isotropic": ("gaussian", 2)}
SCANNERS = {
    f"{method}-{name}": partial(Scanner, method, *scan)
    for method in ("auto", "edge", "inr")
    for name, scan in SCANS.items()
}
SCANNERS |= {
    f"{method}-merged": partial(Scanner, method, "gaussian", (4, 1, 1), (1, 4, 1), (1, 1, 4))
    for method in ("auto", "mtvnet")
}
SCANNERS["auto-clinical"] = partial(Scanner, "auto", "box", (5, 0.5, 0.5), pixel=0.5)
SCANNERS["auto-tilted"] = partial(Scanner, "auto", "box", (5, 0.5, 0.5), pixel=0.5, tilt_degrees=20)
DEFAULTS = ["auto-box", "auto-clinical", "auto-tilted"]


@pytest.fixture(params=SCANNERS)
def scanner(request):
    return SCANNERS[request.param]()


def lesion_contrast(scanner, restore, contrast, deviation):
    """Within a lesion of 5 mm, over what B-spline interpolation keeps; and its total, over the truth's."""
    lesion, body, distance = contrast * scanner.ball(2.5), scanner.body, scanner.distance
    ours, spline = (way(body + lesion, deviation) - way(body, deviation) for way in (restore, scanner.interpolated))
    return ours[distance < 2].mean() / spline[distance < 2].mean(), ours[distance < 10].sum() / lesion.sum()


@pytest.mark.parametrize(("contrast", "deviation"), [(-40, 10), (40, 25), (15, 3)])
def test_a_small_faint_lesion_keeps_its_peak_and_its_total(scanner, contrast, deviation):
    peak, total = lesion_contrast(scanner, scanner, contrast, deviation)
    assert peak > 0.85 and total == pytest.approx(1, rel=0.1)


def test_that_measure_catches_a_prior_that_smooths_too_much(monkeypatch):
    monkeypatch.setattr(settings, "_NOISE_REGULARISATION", 1.5)
    scanner = SCANNERS["edge-box"]()
    peak, total = lesion_contrast(scanner, scanner, 40, 25)
    assert peak < 0.85 and total == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("name", DEFAULTS)
def test_that_measure_catches_a_network_that_takes_a_lesion_for_noise(monkeypatch, name):
    def smoothing(*arguments):
        return torch.from_numpy(ndimage.gaussian_filter(forward(*arguments).numpy(), 2))

    forward, scanner = UnrolledMTVNet.forward, SCANNERS[name]()
    monkeypatch.setattr(UnrolledMTVNet, "forward", smoothing)
    assert lesion_contrast(scanner, scanner, 40, 25)[0] < 0.85


def test_a_ball_keeps_its_volume_and_its_units(scanner):
    result = scanner(scanner.body + 260 * scanner.ball(15), 5)
    assert (result > 170).sum() * scanner.pixel**3 == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.02)
    assert result[scanner.distance < 9].mean() == pytest.approx(300, abs=3)


def seam(scanner, monkeypatch):
    """The largest change, over the texture's range, when the cuts between tiles move."""
    shape = (72,) * 3 if scanner.pixel == 1 else (140, 112, 112)
    scans, results = scanner.scan(texture(shape, 100, 1.5 / scanner.pixel)), []
    for longest in (60, 36):
        monkeypatch.setattr(lattice, "LONGEST_EDGE", longest)
        results.append(scanner.restore(scans, shape))
    assert not np.array_equal(*results)
    return np.abs(np.subtract(*results)).max() / np.ptp(results[0])


def test_texture_does_not_depend_on_where_tiles_are_cut(scanner, monkeypatch, request):
    change = seam(scanner, monkeypatch)
    assert change < 0.025
    if scanner.pixel < 1 and scanner.request.method == "auto":
        reason = "the network's attention spans its tile, and at this ratio moves a voxel by 2.3% whatever the context"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert change < 0.015


@pytest.mark.parametrize("name", ["edge-box", *DEFAULTS])
def test_that_measure_catches_tiles_without_context(monkeypatch, name):
    for method in (EdgeMethod, UnrolledMethod):
        monkeypatch.setattr(method, "context", lambda *_: np.ones(3))
    assert seam(SCANNERS[name](), monkeypatch) > 0.02


def test_noise_is_not_amplified(scanner):
    assert scanner(scanner.body, 20)[scanner.distance < 18].std() <= 20


def test_a_flat_region_gains_no_structure(scanner):
    """Under a thousandth of the step that encloses it."""
    assert scanner(scanner.body)[scanner.distance < 12].std() < 1


def bands(scanner, restore):
    """In the brain of a head with a skull, from 6 mm below the bone: the largest error."""
    head = -1000 + 1040 * scanner.ball(30) + 1200 * (scanner.ball(28) - scanner.ball(24))
    return np.abs(restore(head) - 40)[scanner.distance < 18].max()


def test_quiet_tissue_under_a_skull_gains_no_bands(scanner):
    assert bands(scanner, scanner) < 3


def test_nor_does_it_in_gaussian_slices_of_5_mm():
    scanner = Scanner("auto", "gaussian", (5, 0.5, 0.5), pixel=0.5)
    assert bands(scanner, scanner) < 3


@pytest.mark.parametrize("name", DEFAULTS)
def test_that_measure_catches_a_linear_method(name):
    scanner = SCANNERS[name]()
    assert bands(scanner, scanner.interpolated) > 20


def test_a_thin_bone_wall_stays_closed(scanner):
    result = scanner(scanner.body + 1200 * (scanner.ball(18) - scanner.ball(16.5)), 10)
    rooms, _ = ndimage.label(result < 200)
    assert 0 != rooms[tuple(np.divide(MIDDLE, scanner.pixel).astype(int))] != rooms[0, 0, 0]


def halo(scanner, restore, metal):
    return 40 - restore(scanner.body + (metal - 40) * scanner.ball(5))[scanner.distance < 20].min()


@pytest.mark.parametrize("metal", [3071, 20000])
def test_metal_does_not_ring(scanner, metal):
    """Interpolation leaves a dark halo of several percent of the metal's value, which reads as a loosened implant."""
    assert halo(scanner, scanner, metal) < min(halo(scanner, scanner.interpolated, metal), 0.01 * metal)


def rim(scanner):
    """The share of the brain's outer 3 mm that is 15 HU too dark, in 4 HU of noise."""
    result = scanner(-1000 + 1040 * scanner.ball(31) + 1300 * (scanner.ball(27) - scanner.ball(22)), 4)
    return np.mean(result[(scanner.distance > 18.5) & (scanner.distance < 21.5)] < 25)


def test_no_dark_rim_lines_a_skull(scanner):
    assert rim(scanner) < 0.005


@pytest.mark.parametrize("name", DEFAULTS)
def test_that_measure_catches_a_network_without_bounds(monkeypatch, name):
    monkeypatch.setattr(bounds, "_on_tile", lambda operator, values, *_: values.min())
    scanner = SCANNERS[name]()
    assert halo(scanner, scanner, 3071) > 0.01 * 3071


@pytest.mark.parametrize("name", ["edge-box", "auto-box", "auto-clinical"])
def test_that_measure_catches_bounds_that_deepen_the_skulls_inside(monkeypatch, name):
    monkeypatch.setattr(bounds, "_DRAINING", 0)
    assert rim(SCANNERS[name]()) > 0.005


def test_padding_leaves_the_anatomy_alone(scanner, request):
    if request.node.name.endswith("[mtvnet-merged]"):
        reason = "beside noiseless padding it removes less noise, which is one reason why auto does not merge with it"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))

    def with_corners(scan, value):
        centres = scan.grid.to_lps(np.stack(np.indices(scan.grid.shape), -1))
        return replace(scan, voxels=np.where(np.hypot(*(centres[..., :2] - 31.5).T).T > 31.5, value, scan.voxels))

    scans = scanner.scan(scanner.body, 10)
    padded, in_air = (scanner.restore([with_corners(scan, value) for scan in scans]) for value in (-3024, -1000))
    assert np.abs(padded - scanner.restore(scans))[scanner.distance < 27].mean() < 3
    assert padded[0, 0, 0] == -3024
    if not scanner.request.exact:  # half precision rounds a voxel at an edge by more than this test allows
        assert np.abs(padded - in_air)[scanner.distance < 22].max() < 3
        scanner.request = replace(scanner.request, exact=True)
        padded, in_air = (scanner.restore([with_corners(scan, value) for scan in scans]) for value in (-3024, -1000))
    assert np.abs(padded - in_air)[scanner.distance < 27].max() < 3


def test_a_magnitude_image_gains_no_negative_values(scanner):
    assert scanner(texture(scanner.shape, 300).clip(0)).min() >= 0
