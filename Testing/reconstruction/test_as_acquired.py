"""A scan is taken as it was acquired, and its result depends on nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import fft, ndimage

from SuperResolutionLib import pipeline
from SuperResolutionLib.calibration import band
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation import selfcheck
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.io import open_source, read_volume
from SuperResolutionLib.networks.mtvnet.unrolled import problem
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.upright import made_upright
from SuperResolutionLib.volume.volume import Volume

HEAD = make_phantom((60, 54, 45))
MRI_2D = Header(modality="MR", acquisition_type="2D")


def scan_of(voxels, ratios, profile="box", header=None):
    fine = Grid.axis_aligned(voxels.shape)
    grid = fine.with_spacing(ratios)
    return Volume(Acquisition.named(grid, profile).forward(voxels.astype("f4"), fine), grid, header=header or Header())


def enlarged(scan, **options):
    return pipeline.enlarge([scan], Request(exact=True, **options)).volume.voxels


def stored_otherwise(scan, order, flipped):
    new_to_old = np.eye(4)[:, [*order, 3]]
    for axis in flipped:
        new_to_old[order[axis], [axis, 3]] = -1, scan.grid.shape[order[axis]] - 1
    voxels = np.flip(scan.voxels.transpose(order), flipped).copy()
    return Volume(voxels, Grid(voxels.shape, scan.grid.index_to_lps @ new_to_old))


def change_by_storage(ratios, order, flipped, method="auto"):
    scan = scan_of(HEAD.voxels, ratios)
    other = np.flip(enlarged(stored_otherwise(scan, order, flipped), method=method), flipped)
    return np.abs(other.transpose(np.argsort(order)) - enlarged(scan, method=method)).max() / np.ptp(scan.voxels)


@pytest.mark.parametrize("ratios", [(4, 1, 1), (1, 9, 1), (3, 3, 3)])
@pytest.mark.parametrize(("order", "flipped"), [((0, 1, 2), (1, 2)), ((2, 0, 1), (0, 1))])
def test_the_result_does_not_depend_on_how_a_scan_is_stored(ratios, order, flipped):
    assert change_by_storage(ratios, order, flipped) < 0.002


def test_it_would_if_the_network_saw_the_stored_orientation(monkeypatch):
    monkeypatch.setattr(problem, "reversed_axes", lambda grid: ())
    assert change_by_storage((4, 1, 1), (0, 1, 2), (1, 2)) > 0.02


@pytest.mark.parametrize("ratio", [2, 2.4, 2.5, 5.5, 7, 8, 16])
def test_the_result_changes_evenly_with_the_slice_spacing(ratio):
    voxels = scan_of(HEAD.voxels, (60 / (60 // ratio // 2 * 2), 1, 1)).voxels
    results = [
        enlarged(Volume(voxels, Grid.axis_aligned(voxels.shape, (ratio * factor, 1, 1))), spacing=1)
        for factor in (0.9984, 0.9996, 1.0008, 1.002)
    ]
    steps = np.diff(results, axis=0).std((1, 2, 3))
    assert steps.max() < 3 * steps.min()


def test_the_size_does_not_depend_on_the_precision_of_the_spacing():
    grids = (Grid.axis_aligned((15, 24, 24), np.array([3.3, 0.6, 0.6], kind)) for kind in ("f4", "f8"))
    assert {grid.with_spacing(grid.spacing.min()).shape for grid in grids} == {(83, 24, 24)}


def zero_filled(voxels, shares):
    spectrum = fft.dctn(voxels, norm="ortho")
    for axis, share in enumerate(shares):
        np.moveaxis(spectrum, axis, 0)[round(share * voxels.shape[axis]) :] = 0
    return fft.idctn(spectrum, norm="ortho")


@pytest.fixture(scope="module")
def real_mri(shared):
    return read_volume(shared / "volumes/train/mr_t1_uih.nii.gz").voxels[90:150, 30:126, 30:126].astype(float)


@pytest.mark.parametrize("shares", [(1, 0.5, 0.5), (1, 1, 0.7), (1, 1, 1)])
def test_the_band_and_the_noise_within_it_are_found_from_the_spectrum(real_mri, shares):
    scan, deviation = scan_of(real_mri, (6, 1, 1), header=MRI_2D), 0.05 * np.ptp(real_mri)
    noise = np.random.default_rng(0).normal(0, deviation / np.sqrt(np.prod(shares)), scan.grid.shape)
    described = describe(replace(scan, voxels=zero_filled(scan.voxels + noise, shares)))[0]
    assert described.band == pytest.approx(shares, abs=0.04)
    assert described.noise * described.intensity.span == pytest.approx(deviation, rel=0.25)


def test_a_blur_is_no_band_and_a_header_counts_where_the_spectrum_bears_it_out():
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 96, 96)), (1, 2, 3))
    assert band.sampled_band(smooth, Header()) == pytest.approx((1, 1, 1), abs=0.02)
    assert band.sampled_band(smooth, replace(MRI_2D, sampled_band=(1, 0.6, 0)))[:2] == (1, 0.6)
    white = np.random.default_rng(0).normal(size=smooth.shape)
    assert band.sampled_band(white, replace(MRI_2D, sampled_band=(1, 0.6, 0.6))) == (1, 1, 1)
    assert band.sampled_band(zero_filled(smooth, (1, 0.4, 0.4)), Header(modality="CT")) == (1, 1, 1)


def test_zero_filled_mri_gains_more_when_it_is_solved_on_its_band(real_mri):
    truth = zero_filled(real_mri, (1, 0.5, 0.5))
    scan = scan_of(truth, (6, 1, 1), "gaussian", MRI_2D)
    noise = np.random.default_rng(0).normal(0, 0.05 * np.ptp(truth), scan.grid.shape)
    scan = replace(scan, voxels=scan.voxels + zero_filled(noise, (1, 0.5, 0.5)))
    as_stored = replace(scan, header=replace(MRI_2D, sampled_band=(1, 1, 1)))
    estimates = enlarged(scan), enlarged(as_stored), resample(scan.voxels, scan.grid, Grid.axis_aligned(truth.shape))
    on_band, on_pixels, spline = (20 * np.log10(np.std(each - truth)) for each in estimates)
    assert on_band < on_pixels - 0.2 and on_band < spline - 0.5


def test_a_thickness_goes_to_the_headers_slice_axis_even_if_pixels_are_wider():
    grid = Grid.axis_aligned(HEAD.grid.shape, (2, 4, 4))
    scan = describe(Volume(HEAD.voxels, grid, header=Header(modality="PT", thickness=3, slice_axis=0)))[0]
    assert [profile.relative_thickness for profile in scan.acquisition.profiles] == [1.5, 1, 1] and scan.slice_axis == 0


@pytest.mark.parametrize(("derivation", "is_blurred"), [("", False), ("reformat", True), ("projection", False)])
def test_thick_reformats_of_3d_mri_are_means_and_projections_are_not(derivation, is_blurred):
    header = Header(modality="MR", acquisition_type="3D", thickness=4, derivation=derivation)
    assert (describe(scan_of(HEAD.voxels, (4, 1, 1), header=header))[0].slice_profile.sinc < 0.01) == is_blurred


@pytest.mark.parametrize("method", ["auto", "edge"])
def test_values_stay_within_the_bounds_at_which_a_scan_saturates(method):
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 40, 40)), 1.5)
    scan = scan_of(smooth / smooth.std(), (4, 1, 1))
    assert enlarged(scan, method=method).max() > scan.voxels.max()
    result = enlarged(replace(scan, voxels=scan.voxels.clip(-0.5, 1)), method=method)
    assert (result.min(), result.max()) == (-0.5, 1)


def test_phase_is_refused_unless_it_is_said_to_be_a_plain_scan():
    inputs = Inputs.of(scan_of(HEAD.voxels, (4, 1, 1), header=Header(modality="MR", is_phase=True)))
    with pytest.raises(SuperResolutionError, match="phase image"):
        plan_for(inputs, Request())
    assert plan_for(inputs, Request(content="scan")).method == "mtvnet"


@pytest.mark.parametrize(("modality", "method"), [("PT", "edge"), ("CT", "mtvnet")])
def test_check_tries_the_method_that_a_run_uses(modality, method):
    scan = scan_of(HEAD.voxels, (3, 1, 1), header=Header(modality=modality))
    verdict = selfcheck.check(scan, Request())
    assert verdict.method == method == plan_for(Inputs.of(scan), Request()).method and "sinc" not in verdict.gains_db


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
@pytest.mark.parametrize("shear", [(0.9, 0, 0), (0.7, -1.2, 0), (0.7, 0.4, 0.2)])
def test_a_blob_keeps_its_place_and_its_shape_on_the_upright_grid(order, shear):
    grid = Grid.axis_aligned((12, 40, 36), (3, 1, 1))
    shearing = np.eye(4)
    shearing[1, 0], shearing[2, 0], shearing[2, 1] = shear
    grid = Grid(grid.shape, grid.index_to_lps @ shearing)
    centre = grid.to_lps([5.3, 19.1, 17.6])

    def blob(grid):
        return np.exp(-np.sum((grid.to_lps(np.stack(np.indices(grid.shape), -1)) - centre) ** 2, -1) / 30)

    upright = made_upright(stored_otherwise(Volume(blob(grid), grid), order, (1,)))
    assert not upright.grid.is_sheared and np.abs(upright.voxels - blob(upright.grid)).max() < 0.02


def test_a_real_tilted_ct_gains_no_dark_pockets_between_slices_that_show_tissue(shared):
    """Through the vertex, where the top slice holds bone, scalp and air. Fat and air lie below -10 HU."""
    scan = open_source(shared / "volumes/formats/ct_gantrytilt_unequal_dicom.zip").frames[0].in_memory()
    upright, part = made_upright(scan), np.s_[0:37, 260:324, 96:416]
    result = pipeline.enlarge([scan], Request(region=upright.grid.cropped(part).corners_lps())).volume
    tissue = ndimage.minimum_filter(upright.acquired[:, *part[1:]], (1, 3, 3)) > 15
    heights = upright.grid.to_index(result.grid.to_lps([[k, 0, 0] for k in range(len(result.voxels))]))[:, 0]
    above = np.searchsorted(upright.voxels.positions, heights)
    inner = (above > 0) & (above < len(tissue))
    dark = tissue[above[inner] - 1] & tissue[above[inner]] & (result.voxels[inner] < -10)
    assert not result.grid.is_sheared and dark.sum() * result.grid.spacing.prod() / 1000 < 0.3
