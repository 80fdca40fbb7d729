"""What holds for every method."""

import threading

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib import pipeline
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.reconstruction import device_choice
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.device import is_device_failure
from SuperResolutionLib.volume import lattice
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

THICK = Grid.axis_aligned((8, 24, 28), (3, 1, 1))
ANATOMY = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=THICK.shape), (0.6, 2, 2)).astype("f4")
SPAN = np.ptp(ANATOMY)


@pytest.fixture(params=["edge", "inr", "mtvnet"])
def enlarge(request):
    def enlarge(voxels, grid=THICK, **options):
        return pipeline.enlarge([Volume(voxels, grid)], Request(method=request.param, device="cpu", **options)).volume

    return enlarge


def test_a_run_repeats_exactly(enlarge):
    assert np.array_equal(enlarge(ANATOMY).voxels, enlarge(ANATOMY).voxels)


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (4000, -1e5)])
def test_the_unit_and_offset_do_not_matter(enlarge, gain, offset):
    """Half precision turns the last bit of a converted value into a rounding error of its own."""
    converted = enlarge(ANATOMY.astype("f8") * gain + offset, exact=True).voxels
    assert np.abs((converted - offset) / gain - enlarge(ANATOMY, exact=True).voxels).max() < 1e-3 * SPAN


def test_half_precision_changes_no_voxel_much(enlarge):
    assert np.abs(enlarge(ANATOMY).voxels - enlarge(ANATOMY, exact=True).voxels).max() < 5e-3 * SPAN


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


@pytest.mark.parametrize("mark", [np.nan, -np.inf, np.finfo("f4").max, 1e30])
def test_a_missing_value_stays_missing_and_does_not_spread(enlarge, mark):
    holed = ANATOMY.copy()
    holed[4, 12, 14] = mark
    voxels = enlarge(holed).voxels
    np.testing.assert_array_equal(voxels[12:15, 12, 14], np.float32(mark))
    change = np.abs(voxels - enlarge(ANATOMY).voxels)
    change[12:15, 12, 14] = 0
    assert change.max() < 0.2 * SPAN
    change[6:21, 8:17, 10:19] = 0
    assert change.max() < 0.005 * SPAN


def test_nan_outside_a_mask_stays_nan(enlarge):
    outside = np.linalg.norm(np.indices(THICK.shape).T - (4, 12, 14), axis=-1).T > 6
    voxels = enlarge(np.where(outside, np.nan, ANATOMY)).voxels
    assert np.array_equal(np.isnan(voxels), outside.repeat(3, axis=0))


def test_each_frame_is_solved_at_its_own_scale():
    inputs = Inputs([[Volume(gain * ANATOMY, THICK) for gain in (1000, 1)]])
    bright, faint = pipeline.run(plan_for(inputs, Request(exact=True)), inputs).frames
    np.testing.assert_allclose(bright.voxels / 1000, faint.voxels, atol=1e-4 * SPAN)


@pytest.mark.parametrize("options", [{"method": "edge"}, {"method": "inr"}, {"method": "mtvnet"}])
def test_the_cpu_takes_over_from_a_device_that_fails_and_the_result_says_so(monkeypatch, options):
    """The meta device computes, and fails when a result is copied out of it."""
    expected = pipeline.enlarge([Volume(ANATOMY, THICK)], Request(device="cpu", **options))
    monkeypatch.setattr(
        device_choice, "choose_device", lambda name, _: (torch.device(name.replace("auto", "meta")), [])
    )
    result = pipeline.enlarge([Volume(ANATOMY, THICK)], Request(**options))
    assert np.array_equal(result.volume.voxels, expected.volume.voxels)
    assert result.device == "cpu" and "so the CPU was used" in result.notes[0]


def test_cuda_errors_of_current_torch_count_as_the_devices_and_cancelling_does_not():
    class Cancelled(RuntimeError):
        pass

    assert is_device_failure(torch.AcceleratorError("no kernel image"), torch.device("cuda"))
    assert not is_device_failure(Cancelled(), torch.device("cuda"))
    assert not is_device_failure(RuntimeError("a fault of ours"), torch.device("cpu"))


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


def test_a_region_equals_that_part_of_the_whole(enlarge, monkeypatch):
    monkeypatch.setattr(lattice, "MOST_VOXELS", 5000)
    whole, part = enlarge(ANATOMY), enlarge(ANATOMY, region=[(9, 8, 6), (16, 14, 13)])
    assert part.voxels.shape == (8, 7, 8)
    assert np.abs(part.voxels - whole.voxels[whole.grid.box_around(part.grid.corners_lps())]).max() < 1e-4 * SPAN


def test_a_region_that_cuts_the_slices_has_the_wholes_difference():
    whole, part = (
        pipeline.enlarge([Volume(ANATOMY, THICK)], Request(region=r)) for r in ((), [(9, 8, 6), (16, 14, 12)])
    )
    expected = whole.difference.voxels[THICK.box_around(part.difference.grid.corners_lps())]
    assert np.array_equal(part.difference.voxels, expected) and expected.shape == (3, 7, 8)
    assert part.scans[0].residual < 2 * whole.scans[0].residual


def test_the_difference_is_the_input_minus_the_result_scanned_again():
    result = pipeline.enlarge([Volume(ANATOMY * 500, THICK)], Request(profile="box"))
    again = Acquisition.named(THICK, "box").forward(result.volume.voxels, result.volume.grid)
    assert np.allclose(result.difference.voxels, ANATOMY * 500 - again, atol=1e-3)
    assert 0 < result.scans[0].residual < 0.02


def test_tiles_side_by_side_give_the_same_result_and_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(lattice, "MOST_VOXELS", 5000)
    volumes, cores, seen = (
        [Volume(np.tile(ANATOMY, (1, 2, 2)), Grid((8, 48, 56), THICK.index_to_lps))],
        torch.get_num_threads(),
        [],
    )

    def cancel(fraction, stage):
        seen.append((fraction, threading.current_thread()))
        if fraction > 0.5:
            raise KeyboardInterrupt

    torch.set_num_threads(1)
    try:
        expected, before = pipeline.enlarge(volumes, Request()).volume.voxels, threading.active_count()
        torch.set_num_threads(3)
        assert np.array_equal(pipeline.enlarge(volumes, Request()).volume.voxels, expected)
        with pytest.raises(KeyboardInterrupt):
            pipeline.enlarge(volumes, Request(), cancel)
        assert (torch.get_num_threads(), threading.active_count()) == (3, before)
    finally:
        torch.set_num_threads(cores)
    fractions, threads = zip(*seen, strict=True)
    assert list(fractions) == sorted(fractions) and set(threads) == {threading.current_thread()}


def test_progress_rises_to_one_and_can_cancel():
    seen = []
    pipeline.enlarge([Volume(ANATOMY, THICK)], Request(), lambda fraction, stage: seen.append(fraction))
    assert seen == sorted(seen) and seen[-1] == 1

    def cancel(fraction, stage):
        if fraction > 0.01:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pipeline.enlarge([Volume(ANATOMY, THICK)], Request(), cancel)
