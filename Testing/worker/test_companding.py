import numpy as np

from SuperResolutionLib.worker import companding


def test_values_come_back_as_closely_as_is_promised():
    sizes = np.linspace(0, 500, 100_000, dtype=np.float32).reshape(10, 100, 100)
    error = np.abs(companding.expand(companding.compress(sizes, 500), 500) - sizes)
    assert error.max() < 0.004 * 500 and (error < 0.04 * sizes)[sizes > 5].all() and error.flat[0] == 0
