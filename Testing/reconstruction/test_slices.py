"""The shifts and gains of one scan's slices: what the acquisition did is undone, and still anatomy is left alone."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.calibration.slices import neighbours
from SuperResolutionLib.calibration.slices.correction import correct_slices
from SuperResolutionLib.calibration.slices.prior import SlicePrior
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, whole_box
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

SIGNS = (-1.0) ** np.arange(20)
MRI = Header(modality="MR", acquisition_type="2D")


def stack(voxels, spacing=(4, 1, 1), header=MRI):
    return Volume(np.asarray(voxels, "f4"), Grid.axis_aligned(np.shape(voxels), spacing), "stack", header)


def moved(volume, shifts):
    planes = zip(volume.voxels, shifts, strict=True)
    return replace(volume, voxels=np.stack([ndimage.shift(plane, by, mode="reflect") for plane, by in planes]))


def correction_of(volume):
    scan = describe(volume)[0]
    return correct_slices(scan, SlicePrior.of(scan, volume.header))


@pytest.fixture(scope="module")
def tissue():
    values = ndimage.gaussian_filter(np.random.default_rng(3).normal(size=(80, 56, 56)), (4, 2, 2))
    return stack((500 + 90 * values / values.std()).reshape(20, 4, 56, 56).mean(1), header=Header())


@pytest.fixture(scope="module")
def zigzag(tissue):
    return moved(tissue, np.outer(SIGNS, (0.8, 0)))


def change_by(spoiled, clean, **options):
    """What spoiling does to the result, over what it does to B-spline interpolation; and the spoiled one's result."""
    after, before = (pipeline.enlarge([volume], Request(**options)) for volume in (spoiled, clean))
    assert not before.notes
    spline = resample(spoiled.voxels - clean.voxels, clean.grid, after.volume.grid)
    return (after.volume.voxels - before.volume.voxels)[:, 4:-4, 4:-4].std() / spline[:, 4:-4, 4:-4].std(), after


@pytest.mark.parametrize("share", [0.01, -0.08])
def test_alternating_brightness_is_evened_out_and_reported(tissue, share):
    gains = (1 + share * SIGNS.astype("f4"))[:, None, None]
    change, result = change_by(replace(tissue, voxels=tissue.voxels * gains), tissue)
    assert change < 0.3 and "evened out" in result.notes[0]
    assert result.scans[0].slice_gain == pytest.approx(abs(share), rel=0.15) and not len(result.poses[0].slices)


def test_zigzagging_slices_are_moved_back_and_reported(tissue, zigzag):
    change, result = change_by(zigzag, tissue)
    assert change < 0.3 and "20 of 20 were shifted sideways" in result.notes[0]
    assert result.poses[0].slices[:, :3, 3] == pytest.approx(np.outer(SIGNS, (0, -0.8, 0)), abs=0.15)
    spoiling = np.std(zigzag.voxels - tissue.voxels) / np.ptp(np.quantile(zigzag.voxels, [0.001, 0.999]))
    assert result.scans[0].slice_correction == pytest.approx(spoiling, rel=0.15)


def test_the_correction_can_be_switched_off(tissue, zigzag):
    change, result = change_by(zigzag, tissue, slice_correction=False)
    assert change > 0.8 and not result.notes and result.scans[0].slice_translation_mm == 0


def test_breath_holds_of_a_heart_are_brought_into_line():
    k, j, i = np.indices((12, 80, 80))
    radius = np.hypot(j - 40, i - 38) / np.sqrt(1 - (k / 14) ** 2)
    heart = stack(ndimage.gaussian_filter(20 + 50.0 * (radius < 30) + 130 * (radius < 21), (0, 1, 1)), (9, 1.2, 1.2))
    shifts = np.random.default_rng(4).normal(0, 1.8, (12, 2))
    found = correction_of(replace(moved(heart, shifts), header=replace(MRI, body_part="HEART"))).shifts
    left = 1.2 * shifts + found[:, [1, 0]]
    assert np.diff(left, 2, axis=0).std() < 0.2 * np.diff(1.2 * shifts, 2, axis=0).std()


@pytest.mark.parametrize(
    "header", [Header(modality="PT"), Header(modality="MR", acquisition_type="3D"), replace(MRI, derivation="reformat")]
)
def test_slices_that_were_not_acquired_one_by_one_are_left_alone(zigzag, header):
    assert correction_of(replace(zigzag, header=header)).change == 0


@pytest.mark.parametrize("header", [Header(modality="CT"), Header()], ids=["by its header", "by its units"])
def test_a_ct_has_no_gain(tissue, header):
    voxels = tissue.voxels * (1 + 0.05 * SIGNS[:, None, None]) - 1000
    assert not correction_of(replace(tissue, voxels=voxels, header=header)).gains.any()


def test_discs_too_strong_for_a_gain_are_anatomy_in_mri_too():
    inside = np.hypot(*np.mgrid[-32:32, -32:32]) < 28
    discs = inside * (200 + 150 * SIGNS[:, None, None]) + np.random.default_rng(0).normal(0, 4, (20, 64, 64))
    assert np.abs(correction_of(stack(discs)).gains).max() < 0.01


def test_a_screw_whose_thread_alternates_moves_no_slice(tissue, monkeypatch):
    j, i = np.mgrid[-28:28, -28:28]
    screw = ndimage.gaussian_filter(3000.0 * (np.hypot(j - SIGNS[:, None, None], i) < 6), (0, 1, 1))
    volume = stack(tissue.voxels + screw)
    assert correction_of(volume).change == 0
    monkeypatch.setattr(neighbours, "_PATCHES", 1)
    monkeypatch.setattr(neighbours, "_PATCH_WANDER", 0.01)
    assert np.abs(correction_of(volume).shifts).max() > 0.5


@pytest.mark.parametrize("axis", range(3))
def test_a_real_still_spine_is_left_still(shared, axis):
    fine = io.read_volume(shared / "volumes/train/mr_t2_lumbar.nii.gz")
    for ratio in (4, 5, 6, 7):
        grid = fine.grid.with_spacing(fine.grid.spacing * np.where(np.arange(3) == axis, ratio, 1))
        assert (
            correction_of(Volume(resample(fine.voxels.astype("f4"), fine.grid, grid, 1), grid, header=MRI)).change == 0
        )


def test_only_the_block_of_the_real_tilted_ct_that_alternates_is_moved(shared):
    volume = io.open_source(shared / "volumes/formats/ct_gantrytilt_unequal_dicom.zip").frames[0].in_memory()
    sizes = np.linalg.norm(correction_of(volume).shifts, axis=1)
    assert sizes[:13].max() < 0.1 and 0.7 < sizes[16:24].min() < sizes.max() < 1.3


def test_the_correction_grows_with_the_zigzag_without_a_jump(tissue):
    sizes = np.arange(0, 0.6, 0.02)
    found = [correction_of(moved(tissue, np.outer(SIGNS, (size, 0)))).translation_mm for size in sizes]
    assert found[0] == 0 and found[-1] == pytest.approx(sizes[-1], rel=0.1) and np.abs(np.diff(found)).max() < 0.12


def test_the_correction_does_not_depend_on_storage(zigzag):
    new_to_old = np.array([[0, 0, -1, 19], [-1, 0, 0, 55], [0, 1, 0, 0], [0, 0, 0, 1]])
    voxels = zigzag.voxels[::-1, ::-1].transpose(1, 2, 0)
    other = Volume(3 * voxels, Grid(voxels.shape, zigzag.grid.index_to_lps @ new_to_old))
    assert correction_of(other).shifts[::-1] == pytest.approx(correction_of(zigzag).shifts, abs=1e-3)


def test_a_box_of_the_corrected_scan_is_that_box_of_the_whole(zigzag):
    voxels, box = correction_of(zigzag).scan.voxels, np.s_[3:9, 20:31, 0:17]
    assert np.array_equal(voxels[box], voxels[whole_box(voxels.shape)][box])
