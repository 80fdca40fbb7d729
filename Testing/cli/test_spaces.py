"""The files of one job meet in one space, whichever of sform and qform the programs that saved them kept."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main

SCANNER = np.diag([1.0, 1, 4, 1])
REGISTRATION = nib.affines.from_matvec(Rotation.from_rotvec([0.1, 0, 0.2]).as_matrix(), [6, -5, 8])
ALIGNED = REGISTRATION @ SCANNER
_I, _J, _K = np.indices((24, 24, 8))
LESION = ((_I - 12) ** 2 + (_J - 10) ** 2 + (4 * _K - 14) ** 2 < 40).astype(np.uint8)


def save(path, voxels, qform=None, sform=None, sform_code=2):
    image = nib.Nifti1Image(voxels, None)
    image.set_qform(qform, int(qform is not None))
    image.set_sform(sform, sform_code * (sform is not None))
    nib.save(image, path)
    return path


@pytest.fixture
def scan(tmp_path):
    noise = np.random.default_rng(0).normal(400, 10, LESION.shape)
    return save(tmp_path / "scan.nii", (noise + 2000.0 * LESION).astype(np.float32), SCANNER, ALIGNED)


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize(
    ("qform", "sform", "code"),
    [(None, ALIGNED, 2), (ALIGNED, ALIGNED, 1), (None, SCANNER, 2), (SCANNER, SCANNER, 1), (SCANNER, ALIGNED, 2)],
)
def test_a_map_drawn_on_the_scan_lies_on_it(tmp_path, scan, qform, sform, code, start):
    crop, source = nib.affines.from_matvec(np.eye(3), [start, 0, 0]), io.open_source(scan)
    save(tmp_path / "map.nii", LESION[start:], qform if qform is None else qform @ crop, sform @ crop, code)
    grid = io.open_source(tmp_path / "map.nii", beside=[source]).grid
    assert source.grid.box_of(grid) == np.s_[0:8, 0:24, start:24]


def test_another_scan_of_the_exam_stays_in_the_scanners_space(tmp_path, scan):
    coronal = SCANNER[[0, 2, 1, 3]]
    other = save(tmp_path / "other.nii", LESION, coronal, np.linalg.inv(REGISTRATION) @ coronal)
    alone, together = io.open_source(other), io.open_source(other, beside=[io.open_source(scan)])
    np.testing.assert_array_equal(together.grid.ijk_to_lps, alone.grid.ijk_to_lps)


def test_a_result_lies_on_a_reference_in_the_aligned_space(tmp_path, scan):
    template = nib.affines.from_matvec(1.5 * np.eye(3), [4, -4, 10])
    like = save(tmp_path / "like.nii", np.zeros((20, 20, 20), np.uint8), sform=template, sform_code=4)
    output = tmp_path / "out.nii"
    assert main(["run", str(scan), "-o", str(output), "--like", str(like), "--method", "edge", "-q"]) == 0
    result = nib.load(output)
    np.testing.assert_allclose(result.affine, template, atol=1e-4)
    assert sitk.ReadImage(output).GetOrigin() == pytest.approx(sitk.ReadImage(like).GetOrigin(), abs=1e-4)
    found = nib.affines.apply_affine(template, np.argwhere(result.get_fdata() > 1400).mean(axis=0))
    np.testing.assert_allclose(found, nib.affines.apply_affine(ALIGNED, np.argwhere(LESION).mean(axis=0)), atol=0.5)
