import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from SuperResolutionLib.networks.mtvnet.one_pass.survey import restoration_matrices, restoration_matrix
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.physics.profile import Profile, profile_matrix
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.matrices import along_axes
from SuperResolutionLib.volume.resample import REACH, AxisSampling, resample

shapes = st.sampled_from(["gaussian", "box", "sinc"])


@given(shapes, st.floats(1, 15), st.floats(0.5, 2), st.integers(1, 12))
def test_scanning_and_restoring_keep_a_constant(shape, ratio, relative_thickness, count):
    coarse = Grid.axis_aligned((count, 1, 1), (ratio, 1, 1))
    axis = AxisSampling.between(coarse, coarse.with_spacing(1))[0]
    assert np.allclose(
        profile_matrix(axis.centres, axis.fine_count, axis.ratio, Profile.named(shape, relative_thickness)).sum(1), 1
    )
    assert np.allclose(restoration_matrix(axis, Profile.named(shape, relative_thickness)).sum(1), 1)


@pytest.mark.parametrize("shape", ["gaussian", "box"])
@pytest.mark.parametrize("thickness", [16, 20, 30])
def test_thickness_is_the_full_width_at_half_maximum_whatever_the_spacing(shape, thickness):
    coarse = Grid.axis_aligned((9, 2, 2), (20, 1, 1))
    along_k, along_j, along_i = Acquisition.named(coarse, shape, thickness).matrices(coarse.with_spacing(1))
    assert (along_k[4] > along_k[4].max() / 2).sum() == thickness
    assert along_j is None and along_i is None


@pytest.mark.parametrize(("cycles", "kept"), [(5, 1), (11, 1), (13, 0), (20, 0)])
def test_k_space_truncation_passes_or_stops_a_wave(cycles, kept):
    def wave(positions):
        return np.cos(2 * np.pi * cycles * (positions + 0.5) / 60)

    centres = (np.arange(24) + 0.5) * 2.5 - 0.5
    assert np.allclose(profile_matrix(centres, 60, 2.5, Profile()) @ wave(np.arange(60)), kept * wave(centres))


def test_a_box_averages_its_voxels_in_numpy_and_torch_alike():
    fine, voxels = Grid.axis_aligned((8, 6, 4)), np.random.default_rng(0).random((8, 6, 4))
    acquisition = Acquisition.named(fine.with_spacing((4, 3, 2)), "box")
    means = voxels.reshape(2, 4, 2, 3, 2, 2).mean((1, 3, 5))
    assert np.allclose(acquisition.forward(voxels, fine), means)
    assert np.allclose(acquisition.forward(torch.tensor(voxels)[None], fine)[0], means)


@pytest.mark.parametrize("order", [1, 3])
def test_interpolation_agrees_with_scipy(order):
    grid, voxels = Grid.axis_aligned((16, 20, 18)), np.random.default_rng(0).random((16, 20, 18))
    expected = ndimage.zoom(voxels, (2.5, 1, 3), order=order, grid_mode=True, mode="reflect")
    assert np.allclose(resample(voxels, grid, grid.with_spacing((0.4, 1, 1 / 3)), order), expected, atol=1e-5)


def test_shrinking_does_not_alias():
    grid = Grid.axis_aligned((1, 1, 120))
    stripes = np.cos(2 * np.pi * 0.3 * np.arange(120)).reshape(grid.shape)
    assert np.abs(resample(stripes, grid, grid.with_spacing((1, 1, 3)))[..., 4:-4]).max() < 0.02


@pytest.mark.parametrize("shape", ["gaussian", "box"])
def test_deconvolution_beats_interpolation_and_has_a_finite_reach(shape):
    fine = Grid.axis_aligned((160, 8, 8))
    truth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=fine.shape), 2)
    acquisition = Acquisition.named(fine.with_spacing((4, 1, 1)), shape)
    scan, matrices = acquisition.forward(truth, fine), restoration_matrices(acquisition, fine)
    assert np.std(along_axes(matrices, scan) - truth) < 0.9 * np.std(resample(scan, acquisition.grid, fine) - truth)
    assert np.count_nonzero(matrices[0], axis=1).max() <= 2 * REACH
