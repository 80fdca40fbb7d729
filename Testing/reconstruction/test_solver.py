from dataclasses import replace

import numpy as np
import pytest
import torch

from SuperResolutionLib import pipeline
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.reconstruction import pyramid, settings
from SuperResolutionLib.reconstruction.edge_prior import EdgePrior, EdgeSettings
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume


def penalty_gradient_around(volume):
    prior = EdgePrior(volume, EdgeSettings(0.02, 0.5, 1.0, (0,)))
    prior.update(volume, 0)

    def gradient(values):
        stepped = values.clone()
        prior.step(stepped, torch.zeros_like(values))
        return (values - stepped) / prior.variance

    return gradient


def test_the_edge_prior_steps_down_a_convex_penalty_which_ignores_offsets():
    volume = 0.1 * torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(0))
    gradient = penalty_gradient_around(volume)
    matrix = torch.stack([gradient(unit.view(volume.shape)).flatten() for unit in torch.eye(volume.numel())])
    assert torch.allclose(matrix, matrix.T, atol=1e-6)
    assert matrix.sum(1).abs().max() < 1e-5 and torch.linalg.eigvalsh(matrix.double())[1] > 1e-3


def test_smoothing_runs_along_a_diagonal_edge_and_not_across_it():
    k, j, _ = torch.from_numpy(np.indices((24, 24, 6), np.float32))
    gradient, near = penalty_gradient_around(torch.tanh((k - j) / 2)), (k - j).abs() < 2
    along, across = (
        float((wave * gradient(wave))[near].sum()) for wave in (torch.sin((k + j) / 2), torch.cos((k - j) / 2))
    )
    assert along > 10 * abs(across)


@pytest.mark.parametrize("profile", ["gaussian", "box", "sinc"])
@pytest.mark.parametrize(("spacing", "thickness"), [((4, 4, 4), 4), ((4, 1, 1), 1.5), ((3, 1, 1), 6)])
def test_many_more_steps_do_not_diverge_whatever_the_profile(scanner, monkeypatch, profile, spacing, thickness):
    for name in ("SLICES", "FAR_APART"):
        monkeypatch.setattr(settings, name, replace(getattr(settings, name), steps=80, coarse_steps=150))
    monkeypatch.setattr(pyramid, "local_bounds", lambda *_: None)  # they would hide it
    grid = scanner.grid.with_spacing(spacing)
    scan = Volume(Acquisition.named(grid, profile, thickness).forward(scanner.anatomy, scanner.grid), grid)
    result = pipeline.enlarge([scan], Request("edge", spacing=1, profile=profile, thickness=thickness))
    assert scanner.gain(result.volume, scan) > 0 and result.scans[0].residual < 0.02


def misplaced_bone(ratio, method):
    """At the top of a skull in 6 mm slices, over what B-spline interpolation misplaces."""
    pixel = 6 / ratio
    k, j, i = np.ogrid[0:48:pixel, -4:4:pixel, 0:65:pixel]
    radius = np.sqrt((k + 35) ** 2 + j**2 + i**2)
    skin, outer, inner = (np.clip(0.5 + edge - radius, 0, 1) for edge in (76, 71, 64))
    head, fine = -1000 + 1040 * skin + 1200 * (outer - inner), Grid.axis_aligned(radius.shape, pixel)
    grid = fine.with_spacing((6, pixel, pixel))
    scan = Acquisition.named(grid, "gaussian").forward(head, fine)
    estimates = (
        pipeline.enlarge([Volume(scan, grid)], Request(method, profile="gaussian")).volume.voxels,
        resample(scan, grid, fine),
    )
    ours, spline = (np.count_nonzero((estimate > 600) != (head > 600)) for estimate in estimates)
    return ours / spline


@pytest.mark.parametrize("method", ["auto", "edge", "inr"])
@pytest.mark.parametrize("ratio", [12, 16])
def test_a_vault_loses_its_terraces_at_clinical_ratios(ratio, method):
    assert misplaced_bone(ratio, method) < 0.65


def test_without_coarse_levels_it_keeps_them(monkeypatch):
    monkeypatch.setattr(pyramid, "_LEAST_RATIO", 100)
    assert misplaced_bone(16, "edge") > 0.85
