import numpy as np
import pytest

from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.networks.mtvnet.one_pass.survey import Survey
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.intensity import IntensityScale
from SuperResolutionLib.volume.volume import Volume, to_voxel_type

RADIUS = np.broadcast_to(np.hypot(*np.mgrid[-24:24, -24:24]), (6, 48, 48))


def volume_of(voxels, spacing=1.0):
    return Volume(voxels, Grid.axis_aligned(voxels.shape, spacing))


def padded_ct(padding):
    ct = np.where(RADIUS < 14, 40, -1000) + np.random.default_rng(0).normal(0, 5, RADIUS.shape)
    return np.where(RADIUS < 22, ct, padding)


@pytest.mark.parametrize("padding", [-1500, -2000, -3024, -32768])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.001, 7)])
def test_padding_is_found_in_any_unit_and_becomes_air(padding, gain, offset):
    voxels = padded_ct(padding) * gain + offset
    scale = IntensityScale.measure(volume_of(voxels))
    assert scale.padding == voxels.min()
    assert scale.span / gain == pytest.approx(1070, abs=15)
    assert (scale.air - offset) / gain == pytest.approx(-1000, abs=2)


def test_the_background_of_a_masked_scan_is_no_padding():
    ball = np.linalg.norm(np.mgrid[-12:12, -12:12, -12:12], axis=0) < 9
    voxels = ball * np.random.default_rng(0).uniform(100, 200, ball.shape)
    assert IntensityScale.measure(volume_of(voxels)).padding is None


def test_missing_values_take_a_neighbours_value_and_leave_the_input_alone():
    voxels = np.repeat([0.0, 10.0], 32).reshape(4, 4, 4)
    voxels[0, 1, 1], voxels[3, 2, 2] = np.nan, np.inf
    assert IntensityScale.measure(volume_of(voxels)).normalise(voxels).ravel().tolist() == [0] * 32 + [1] * 32
    assert np.isnan(voxels[0, 1, 1])


def test_a_volume_without_numbers_is_refused():
    with pytest.raises(SuperResolutionError, match="no finite values"):
        IntensityScale.measure(volume_of(np.full((3, 3, 3), np.nan)))


@pytest.mark.parametrize(("dtype", "offset"), [("u1", 0), (">i2", -900), ("i4", 2**30), ("f8", 1e12)])
def test_values_come_back_exactly(dtype, offset):
    voxels = (np.arange(216).reshape(6, 6, 6) + offset).astype(dtype)
    scale = IntensityScale.measure(volume_of(voxels))
    assert np.allclose(scale.restore(scale.normalise(voxels), dtype) - voxels, 0, atol=1e-3)


def test_integers_are_rounded_and_clamped():
    assert to_voxel_type(np.array([-3, 1.6, 300], "f4"), "u1").tolist() == [0, 2, 255]
    assert to_voxel_type(np.array([1e30], "f4"), "i4")[0] > 2**31 - 200


def test_noise_is_measured_beside_edges():
    scan = describe(volume_of(padded_ct(-2000)))[0]
    assert scan.noise * scan.intensity.span == pytest.approx(5, rel=0.2)


def test_damping_does_not_depend_on_which_way_fibres_run():
    rng = np.random.default_rng(0)
    fibres = rng.normal(0, 1, (1, 24, 24)) + rng.normal(0, 0.05, (24, 24, 24))
    along_k, along_i = (Survey.of(describe(volume_of(voxels))[0]).damping for voxels in (fibres, fibres.T))
    assert along_k == pytest.approx(along_i, rel=0.1) and along_k < 0.01
