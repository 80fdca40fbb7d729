"""What holds for every method."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib import pipeline
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

THICK = Grid.axis_aligned((8, 24, 28), (3, 1, 1))
ANATOMY = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=THICK.shape), (0.6, 2, 2)).astype("f4")
SPAN = np.ptp(ANATOMY)


@pytest.fixture(params=["inr", "mtvnet"])
def enlarge(request):
    def enlarge(voxels, grid=THICK, **options):
        return pipeline.run([Volume(voxels, grid)], Request(method=request.param, device="cpu", **options)).volume

    return enlarge


def test_a_run_repeats_exactly(enlarge):
    assert np.array_equal(enlarge(ANATOMY).voxels, enlarge(ANATOMY).voxels)


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (4000, -1e5)])
def test_the_unit_and_offset_do_not_matter(enlarge, gain, offset):
    converted = enlarge(ANATOMY.astype("f8") * gain + offset).voxels
    assert np.abs((converted - offset) / gain - enlarge(ANATOMY).voxels).max() < 1e-3 * SPAN


@pytest.mark.parametrize("value", [np.int16(-1000), np.float32(0), np.uint8(255)])
def test_a_constant_stays_constant_and_keeps_its_type(enlarge, value):
    voxels = enlarge(np.full(THICK.shape, value)).voxels
    assert voxels.dtype == value.dtype
    assert np.abs(voxels.astype(float) - value).max() < 1e-6


@pytest.mark.parametrize("slices", [1, 3])
def test_very_few_slices(enlarge, slices):
    voxels = enlarge(ANATOMY[:slices], Grid.axis_aligned((slices, 24, 28), (3, 1, 1))).voxels
    assert voxels.shape == (3 * slices, 24, 28)
    assert np.abs(voxels[1::3] - ANATOMY[:slices]).mean() < 0.05 * SPAN


def test_a_nan_does_not_spread(enlarge):
    holed = ANATOMY.copy()
    holed[4, 12, 14] = np.nan
    change = np.abs(enlarge(holed).voxels - enlarge(ANATOMY).voxels)
    assert change.max() < 0.2 * SPAN
    change[6:21, 8:17, 10:19] = 0
    assert change.max() < 0.005 * SPAN


@pytest.mark.parametrize("spacing", [(0.7,), (2.5, 0.8, 1.3)])
def test_a_blob_stays_in_place_on_an_oblique_mirrored_sheared_grid(enlarge, spacing):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix() @ [[-1, 0, 0], [0, 1.2, 0.9], [0, 0, 2.5]]
    grid = Grid.from_ijk((30, 28, 13), matrix)
    centre = grid.to_lps([6.3, 13.1, 15.6])

    def positions(grid):
        return grid.to_lps(np.stack(np.indices(grid.shape), -1))

    result = enlarge(np.exp(-np.sum((positions(grid) - centre) ** 2, -1) / 18), grid, spacing=spacing)
    found = np.tensordot(result.voxels, positions(result.grid), 3) / result.voxels.sum()
    assert np.linalg.norm(found - centre) < 0.05


def test_a_region_matches_the_whole(enlarge):
    whole, part = enlarge(ANATOMY), enlarge(ANATOMY, region=[(9, 8, 6), (16, 14, 13)])
    assert part.voxels.shape == (8, 7, 8)
    assert np.abs(part.voxels - whole.voxels[whole.grid.box_around(part.grid.corners_lps())]).max() < 0.015 * SPAN


def test_the_difference_is_the_input_minus_the_result_scanned_again():
    result = pipeline.run([Volume(ANATOMY * 500, THICK)], Request(profile="box"))
    again = Acquisition.named(THICK, "box").observe(result.volume.voxels, result.volume.grid)
    assert np.allclose(result.difference.voxels, ANATOMY * 500 - again, atol=1e-3)
    assert 0 < result.stacks[0].misfit < 0.02


def test_progress_rises_to_one_and_can_cancel():
    seen = []
    pipeline.run([Volume(ANATOMY, THICK)], Request(), lambda fraction, stage: seen.append(fraction))
    assert seen == sorted(seen) and seen[-1] == 1

    def cancel(fraction, stage):
        if fraction > 0.01:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pipeline.run([Volume(ANATOMY, THICK)], Request(), cancel)
