import re
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch

from SuperResolutionLib import io, super_resolve
from SuperResolutionLib.errors import SuperResolutionError, SuperResolutionWarning
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan

FINE = make_phantom((24, 20, 18))
SCAN = thick_slice_scan(FINE, 4)


@pytest.fixture
def scan(tmp_path):
    """The file, and what nibabel makes of its result."""
    io.write_volume(SCAN, path := tmp_path / "scan.nii")
    sitk.WriteImage(super_resolve(sitk.ReadImage(path)), tmp_path / "sharp.nii")
    return path, nib.load(tmp_path / "sharp.nii")


def test_every_kind_of_image_gives_the_same_voxels_in_the_same_place(scan):
    path, expected = scan
    image, voxels = nib.load(path), expected.get_fdata(dtype=np.float32)
    array = np.asarray(image.dataobj)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(super_resolve(path)).T, voxels)
    np.testing.assert_array_equal(super_resolve(array, input_spacing=(1, 1, 4)), voxels, strict=True)
    tensor, report = super_resolve(torch.tensor(array[None]), affine=image.affine, return_report=True)
    assert torch.equal(tensor, torch.tensor(voxels[None])) and report["inputs"][0]["spacing_mm"] == [1, 1, 4]
    image.set_sform(image.affine, "mni")
    made = nib.Nifti1Image.from_bytes(super_resolve(image).to_bytes())
    np.testing.assert_array_equal(made.dataobj, voxels)
    for affine in (made.get_sform(), made.get_qform(), report["affine"]):
        np.testing.assert_allclose(affine, expected.affine, atol=1e-5)
    assert (made.header["sform_code"], made.header["qform_code"]) == (4, 1)


def test_every_triple_is_i_j_k(scan):
    assert super_resolve(scan[0], scale=(1, 2, 4)).GetSpacing() == (1, 0.5, 1)
    assert super_resolve(SCAN.voxels.T, input_spacing=(1, 1, 4), scale=(1, 2, 4)).shape == (18, 40, 24)


@pytest.mark.parametrize("method", ["auto", "inr", "mtvnet"])
def test_it_works_in_inference_mode(method):
    options = {"input_spacing": (1, 1, 4), "method": method}
    with torch.inference_mode():
        result = super_resolve(torch.tensor(SCAN.voxels.T).bfloat16(), **options)
    assert torch.equal(result, super_resolve(torch.tensor(SCAN.voxels.T).bfloat16(), **options))
    assert result.dtype == torch.bfloat16


def test_a_guide_and_labels_on_the_guides_grid(scan, tmp_path):
    io.write_volume(replace(FINE, voxels=-FINE.voxels), t1 := tmp_path / "t1.nii")
    sharp, report = super_resolve(scan[0], guide=nib.load(t1), like=t1, return_report=True)
    assert report["guide"]["explained"] > 0.5 and "t1" not in str(report) and "scan.nii" not in str(report)
    with pytest.warns(SuperResolutionWarning, match="label map"):
        mask = super_resolve(SCAN.voxels.T > 100, affine=nib.load(scan[0]).affine, like=sharp)
    assert mask.dtype == bool and np.mean(mask == (FINE.voxels.T > 100)) > 0.85


@pytest.mark.parametrize("options", [{}, {"input_spacing": (1, 0, 4)}, {"affine": np.eye(3)}, {"scale": (1, 2)}])
def test_an_array_needs_a_valid_geometry(options):
    with pytest.raises(SuperResolutionError):
        super_resolve(SCAN.voxels, **options)


@pytest.mark.parametrize("library", ["torchio", "monai"])
def test_the_documented_transforms(scan, monkeypatch, library):
    path, expected = scan
    monkeypatch.chdir(path.parent)
    page = (Path(__file__).parents[1] / "docs/command-line.md").read_text(encoding="utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if library in block)
    exec(code, names := {"super_resolve": super_resolve})
    sharp = names["sharp"].t2 if library == "torchio" else names["sharp"]
    np.testing.assert_array_equal(np.asarray(sharp.data)[0], expected.dataobj)
    np.testing.assert_allclose(np.asarray(sharp.affine), expected.affine, atol=1e-5)
