from dataclasses import replace

import numpy as np
import pytest

from SuperResolutionLib import pipeline
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.networks.inr import paper
from SuperResolutionLib.networks.mtvnet.one_pass.survey import restoration_matrices
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.plan import on_grid
from SuperResolutionLib.reconstruction.field import solver
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume import lattice, regridding
from SuperResolutionLib.volume.grid import as_box
from SuperResolutionLib.volume.matrices import along_axes
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.warp import warp


def enlarge(volume, **options):
    return pipeline.enlarge([volume], Request(method="inr", spacing=1.0, device="cpu", **options)).volume


@pytest.fixture(scope="module")
def head(shared, make_scanner):
    return make_scanner(read_volume(shared / "volumes/train/mr_t1_uih.nii.gz").voxels[100:148, 40:88, 20:68])


@pytest.mark.parametrize("spacing", [(4, 1, 1), (2, 2, 2)])
def test_the_field_beats_deconvolution_and_is_not_the_edge_prior(head, spacing):
    scan = head.scan("a", spacing=spacing)
    result = enlarge(scan, profile="gaussian")
    plain = pipeline.enlarge([scan], Request("edge", spacing=1.0, profile="gaussian")).volume
    linear = along_axes(restoration_matrices(Acquisition.named(scan.grid, "gaussian"), result.grid), scan.voxels)
    assert head.gain(result, scan) > head.gain(replace(result, voxels=linear), scan) + 0.5 > 1
    assert head.gain(result, scan) > head.gain(plain, scan) - 0.2
    assert np.std(result.voxels - plain.voxels) > 0.05 * np.std(
        plain.voxels - resample(scan.voxels, scan.grid, plain.grid)
    )


@pytest.mark.parametrize("profile", ["gaussian", "box", "sinc"])
def test_an_unknown_profile_beats_interpolation(head, profile):
    scan = head.scan("a", spacing=(2, 2, 2), profile=profile)
    assert head.gain(enlarge(scan), scan) > 0.3


def test_an_unblurred_slab_is_not_oversharpened(head):
    scan = head.scan("a", spacing=(2, 1, 1), profile="sinc")
    assert head.gain(enlarge(scan), scan) > 0.3


def test_noise_is_not_sharpened(scanner):
    scan = scanner.scan("a", spacing=(2, 2, 2))
    noise = np.random.default_rng(0).normal(0, 0.05 * np.ptp(scan.voxels), scan.grid.shape)
    scan = replace(scan, voxels=scan.voxels + noise)
    assert scanner.gain(enlarge(scan, profile="gaussian"), scan) > 1


def test_an_ablation_reaches_the_fit(scanner):
    scan = scanner.scan("a")
    assert scanner.gain(enlarge(scan, inr_without="basis"), scan) < scanner.gain(enlarge(scan), scan) - 0.3


def test_every_parameter_is_fitted_and_no_grid_is_as_fine_as_the_output(head, monkeypatch):
    fields, make = [], solver.field_for

    def kept(*arguments):
        fields[:] = make(*arguments), make(*arguments)
        return fields[0]

    monkeypatch.setattr(solver, "field_for", kept)
    shape, (fitted, start) = enlarge(head.scan("a")).grid.shape, fields
    assert not any(after.equal(before) for after, before in zip(fitted.parameters(), start.parameters(), strict=True))
    assert all((np.array(grid.shape[-3:]) < 0.85 * np.array(shape)).all() for grid in fitted.grids())


def test_an_oblique_grid_is_sampled_from_the_field_of_each_tile(scanner, monkeypatch):
    def nearest_only(voxels, source, target, order):
        assert not order
        return warp(voxels, source, target, order)

    monkeypatch.setattr(lattice, "LONGEST_EDGE", 44)
    scan = scanner.scan("a")
    like = scanner.grid.cropped(as_box((10, 10, 10), (38, 38, 38))).moved(scanner.rigid((10, 20, 5)))
    upright = enlarge(scan)
    monkeypatch.setattr(regridding, "warp", nearest_only)
    sampled = pipeline.enlarge([scan], on_grid(Request("inr", device="cpu"), like)).volume
    interpolated = replace(sampled, voxels=warp(upright.voxels, upright.grid, like, 3))
    assert np.abs(sampled.voxels - interpolated.voxels).max() < 0.03 * np.ptp(scan.voxels)
    errors = [np.std(each.voxels - scanner.sample(like)) for each in (sampled, interpolated)]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.parametrize("method", ["edge", "inr"])
def test_pixels_that_the_coarsest_level_leaves_out_are_still_used(scanner, method):
    scan = scanner.scan("a", spacing=(8, 1, 1), extent=(48, 23, 23))
    assert scanner.gain(pipeline.enlarge([scan], Request(method)).volume, scan) > 0


def test_the_papers_recipe_fits_its_samples(scanner, monkeypatch):
    levels = tuple(replace(level, nodes=(8, 8, 8)) for level in paper.LAYOUT.levels)
    monkeypatch.setattr(paper, "LAYOUT", replace(paper.LAYOUT, levels=levels, coefficient_nodes=(12, 12, 12)))
    scan = scanner.scan("a", spacing=(3, 3, 3), extent=45)
    result = enlarge(scan, inr_preset="paper")
    assert np.std(result.voxels[1::3, 1::3, 1::3] - scan.voxels) < 0.1 * scan.voxels.std()
    assert scanner.gain(result, scan) < 0
