from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from SuperResolutionLib import pipeline
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation import selfcheck
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.plan import output_grid
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume


@pytest.fixture
def trials(monkeypatch):
    """Puts plain interpolation in the methods' place, and lists the scans and requests that it is given."""
    given = []

    def interpolate(volumes, request, progress):
        given.append((volumes[0], request))
        grid = output_grid(volumes[0].grid, request)
        return SimpleNamespace(volume=Volume(resample(volumes[0].voxels, volumes[0].grid, grid), grid), method="spline")

    monkeypatch.setattr(pipeline, "enlarge", interpolate)
    return given


def noise(shape, spacing):
    return Volume(np.random.default_rng(0).normal(size=shape).astype(np.float32), Grid.axis_aligned(shape, spacing))


@pytest.mark.parametrize("scale", [2, 1.7])
def test_interpolation_gains_nothing_under_any_profile(trials, scale):
    verdict = selfcheck.check(make_phantom((30, 31, 32)), Request(scale=scale))
    assert verdict.gains_db == pytest.approx({"gaussian": 0, "box": 0, "sinc": 0}, abs=1e-3)


@pytest.mark.parametrize("spacing", [(5, 0.5, 0.5), (0.5, 0.5, 5)])
def test_thick_slices_are_imitated_across_the_sharp_plane(trials, spacing):
    volume = replace(noise(np.where(np.array(spacing) == 5, 9, 70), spacing), header=Header(thickness=4))
    selfcheck.check(volume, Request(profile="box", adapt_minutes=3))
    ((scan, request),) = trials
    assert scan.grid.shape[::2] == (7, 9) and scan.grid.thick_axis == 0
    assert (scan.grid.spacing[0], scan.header.thickness) == pytest.approx((5, 4))
    assert output_grid(scan.grid, request).shape == (70, *scan.grid.shape[1:])
    assert request.adapt_minutes == 0


def test_the_block_is_bounded_and_lies_in_anatomy(trials):
    volume = noise((20, 90, 400), 1)
    volume.voxels[..., :280] = 0
    assert selfcheck.check(volume, Request(profile="box")).gains_db
    assert output_grid(trials[0][0].grid, trials[0][1]).voxel_count <= selfcheck.BLOCK_VOXELS


def test_a_flat_region_is_too_smooth_to_tell(trials):
    volume = noise((20, 20, 60), 1)
    volume.voxels[..., :30] = 3
    assert selfcheck.check(volume, Request(region=[(0, 0, 0), (25, 19, 19)])).gains_db == {}
    assert not trials


@pytest.mark.parametrize(
    ("request_", "message"), [(Request(scale=1), "enlarge no axis"), (Request(scale=4), "too small")]
)
def test_what_cannot_be_checked_is_refused(request_, message):
    with pytest.raises(SuperResolutionError, match=message):
        selfcheck.check(noise((20, 20, 20), 1), request_)


def test_a_real_method_gains_whatever_the_unit_and_despite_a_nan():
    scan = thick_slice_scan(make_phantom((24, 40, 40)))
    request = Request(method="inr", profile="gaussian")
    gain = selfcheck.check(scan, request).gains_db["gaussian"]
    other_unit = scan.voxels * 1e-3 - 7
    other_unit[0, 0, 0] = np.nan
    assert gain > 0.5
    assert selfcheck.check(replace(scan, voxels=other_unit), request).gains_db["gaussian"] == pytest.approx(
        gain, abs=0.1
    )
