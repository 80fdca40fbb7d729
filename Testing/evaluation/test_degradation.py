from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume


@pytest.fixture
def fine(tmp_path):
    phantom = make_phantom((24, 20, 16))
    io.write_volume(replace(phantom, voxels=phantom.voxels.astype(np.int16)), tmp_path / "fine.nrrd")
    return tmp_path / "fine.nrrd"


def test_box_slices_are_the_means_of_fine_ones_in_the_same_place(fine, tmp_path):
    assert main(["degrade", str(fine), "-o", str(tmp_path / "c.nii.gz"), "--scale=1,1,4", "--profile=box"]) == 0
    source, scan = io.read_volume(fine), io.read_volume(tmp_path / "c.nii.gz")
    assert scan.voxels.dtype == np.int16
    np.testing.assert_allclose(scan.voxels, source.voxels.reshape(6, 4, 20, 16).mean(1), atol=0.501)
    np.testing.assert_allclose(scan.grid.corners_lps(), source.grid.corners_lps(), atol=1e-4)


def test_noise_is_seeded_and_a_share_of_the_range():
    fine = make_phantom((32, 32, 32))
    noisy, again = (Degradation(noise=0.05).scan(fine).voxels for _ in range(2))
    assert np.array_equal(noisy, again)
    expected = 0.05 * np.ptp(np.quantile(fine.voxels, [0.001, 0.999]))
    assert np.std(noisy - Degradation().scan(fine).voxels) == pytest.approx(expected, rel=0.05)


def test_ct_padding_stays_padding_and_does_not_bleed():
    voxels = np.pad(make_phantom((16, 24, 24)).voxels - 1000, ((0, 0), (4, 4), (4, 4)), constant_values=-3024)
    scan = Degradation().scan(Volume(voxels, Grid.axis_aligned(voxels.shape))).voxels
    assert (scan[:, :2] == -3024).all()
    assert scan[:, 2:-2, 2:-2].min() > -1001


@given(st.tuples(*[st.integers(9, 60)] * 3), st.tuples(*[st.floats(1.01, 8)] * 3))
def test_the_restorable_part_is_where_an_enlarged_scan_lands(shape, scale):
    degradation = Degradation(scale)
    part = degradation.restorable_part(Volume(np.zeros(shape, np.uint8), Grid.axis_aligned(shape, (0.7, 0.3, 1.1))))
    landed = degradation.coarse_grid(part).with_spacing(part.grid.spacing)
    assert landed.shape == part.grid.shape
    np.testing.assert_allclose(landed.index_to_lps, part.grid.index_to_lps, atol=1e-6)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [("--spacing=0.5", "must be coarser"), ("--scale=2,2", "one value or three"), ("--scale=99", "thinner")],
)
def test_an_impossible_scanner_is_refused(fine, tmp_path, capsys, option, complaint):
    assert main(["degrade", str(fine), "-o", str(tmp_path / "c.nrrd"), option]) == 1
    assert complaint in capsys.readouterr().err


def test_the_input_is_never_replaced(fine):
    before = fine.read_bytes()
    assert main(["degrade", str(fine), "-o", str(fine), "--overwrite"]) == 1
    assert fine.read_bytes() == before
