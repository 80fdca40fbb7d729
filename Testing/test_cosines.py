import numpy as np
import pytest
import scipy

from SuperResolutionLib.volume.cosines import dct, idct


@pytest.mark.parametrize("count", [1, 2, 7, 64])
def test_the_transforms_are_scipys(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    np.testing.assert_allclose(dct(values), scipy.fft.dct(values), atol=1e-10)
    np.testing.assert_allclose(idct(values), scipy.fft.idct(values), atol=1e-10)
