from dataclasses import replace

import numpy as np
import pytest

from SuperResolutionLib import pipeline
from SuperResolutionLib.io import read_volume
from SuperResolutionLib.networks.inr import paper
from SuperResolutionLib.networks.mtvnet.one_pass.survey import restoration_matrices
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.matrices import along_axes


def enlarge(volume, **options):
    return pipeline.enlarge([volume], Request(method="inr", spacing=1.0, device="cpu", **options)).volume


@pytest.fixture(scope="module")
def head(shared, make_scanner):
    return make_scanner(read_volume(shared / "volumes/train/mr_t1_uih.nii.gz").voxels[100:148, 40:88, 20:68])


@pytest.mark.parametrize("spacing", [(4, 1, 1), (2, 2, 2)])
def test_the_field_ties_with_plain_voxels_and_both_beat_deconvolution(head, spacing):
    scan = head.scan("a", spacing=spacing)
    result = enlarge(scan, profile="gaussian")
    plain = pipeline.enlarge([scan], Request("edge", spacing=1.0, profile="gaussian")).volume
    linear = along_axes(restoration_matrices(Acquisition.named(scan.grid, "gaussian"), result.grid), scan.voxels)
    assert head.gain(result, scan) > head.gain(replace(result, voxels=linear), scan) + 0.5 > 1
    assert head.gain(result, scan) == pytest.approx(head.gain(plain, scan), abs=0.05)
    assert not np.array_equal(result.voxels, plain.voxels)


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


def test_the_papers_recipe_fits_its_samples(scanner, monkeypatch):
    levels = tuple(replace(level, nodes=(8, 8, 8)) for level in paper.LAYOUT.levels)
    monkeypatch.setattr(paper, "LAYOUT", replace(paper.LAYOUT, levels=levels, coefficient_nodes=(12, 12, 12)))
    scan = scanner.scan("a", spacing=(3, 3, 3), extent=45)
    result = enlarge(scan, inr_preset="paper")
    assert np.std(result.voxels[1::3, 1::3, 1::3] - scan.voxels) < 0.1 * scan.voxels.std()
    assert scanner.gain(result, scan) < 0
