import numpy as np
import pytest
import torch
from scipy import ndimage

from SuperResolutionLib.physics.splines import cubic_at, cubic_coefficients, quintic_in_slices


def test_the_cubic_is_scipys_and_its_slopes_are_near_the_true_ones():
    rng = np.random.default_rng(0)
    volume = ndimage.gaussian_filter(rng.normal(size=(12, 17, 20)), 2).astype("f4")
    at = (rng.random((3, 500)) * np.subtract(volume.shape, 1)[:, None]).astype("f4")
    found = cubic_at(cubic_coefficients(torch.from_numpy(volume)), torch.from_numpy(at)).numpy()

    def spline(indices):
        return ndimage.map_coordinates(volume.astype(float), indices, mode="reflect")

    assert found[0] == pytest.approx(spline(at), abs=1e-5)
    slopes = np.array([(spline(at + step[:, None]) - spline(at - step[:, None])) / 0.02 for step in 0.01 * np.eye(3)])
    assert np.std(found[1:] - slopes) < 0.2 * slopes.std()


def test_the_quintic_is_scipys_in_each_slice():
    rng = np.random.default_rng(0)
    slices, at = rng.normal(size=(3, 30, 25)).astype("f4"), rng.uniform(-0.5, 24.5, (2, 3, 200)).astype("f4")
    expected = [ndimage.map_coordinates(slices[k], at[:, k], order=5, mode="reflect") for k in range(3)]
    assert quintic_in_slices(torch.from_numpy(slices), torch.from_numpy(at)).numpy() == pytest.approx(
        np.array(expected), abs=1e-4
    )
