import ast
import pickle
import re
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
import torchio as tio
from monai.transforms import EnsureChannelFirst, LoadImage

from SuperResolutionLib import SuperResolve, SuperResolved, api, io, load_model, super_resolve
from SuperResolutionLib.errors import SuperResolutionError, SuperResolutionWarning
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.wording import with_arguments
from Testing.io.samples import axial_series

ROOT = Path(__file__).parents[1]
FINE = make_phantom((24, 20, 18))
SCAN = thick_slice_scan(FINE, 4)
VOXELS, DRAWN = SCAN.voxels.T, np.uint8(SCAN.voxels.T > 100)
AFFINE = np.diag([-1, -1, 1, 1]) @ SCAN.grid.ijk_to_lps
EDGE = {"method": "edge"}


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
    np.testing.assert_array_equal(super_resolve(array, affine=image.affine), voxels, strict=True)
    in_ras = super_resolve(nib.Nifti1Image(array, np.diag([1, 1, 4, 1])))
    np.testing.assert_array_equal(super_resolve(array, input_spacing=(1, 1, 4)), in_ras.dataobj, strict=True)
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


def test_labels_come_back_as_they_were_given(scan, tmp_path):
    path, expected = scan
    nib.save(image := nib.Nifti1Image(DRAWN, AFFINE), file := tmp_path / "seg.nii")
    given = [
        DRAWN > 0,
        torch.tensor(DRAWN[None]),
        image,
        file,
        (DRAWN[2:], AFFINE + np.outer([-2, 0, 0, 0], [0, 0, 0, 1])),
    ]
    sharp, (array, tensor, image, itk, (placed, affine)), report = super_resolve(path, labels=given, return_report=True)
    assert array.dtype == bool and tensor.dtype == torch.uint8 and itk.GetOrigin() == sharp.GetOrigin()
    for voxels in (tensor[0], image.dataobj, sitk.GetArrayFromImage(itk).T):
        np.testing.assert_array_equal(voxels, array)
    np.testing.assert_allclose([image.affine, affine], [expected.affine] * 2, atol=1e-5)
    assert np.mean(placed == array) > 0.97 and "seg.nii" not in str(report)
    assert np.mean(array == (FINE.voxels.T > 100)) > np.mean(DRAWN.repeat(4, 2) == (FINE.voxels.T > 100))
    with pytest.raises(SuperResolutionError, match="transpose it"):
        super_resolve(path, labels=DRAWN.T)


def test_a_segmentation_keeps_its_layers_and_names_through_simpleitk(scan, tmp_path):
    drawn = sitk.GetImageFromArray(np.stack([DRAWN.T, np.uint8(SCAN.voxels > 150)], axis=-1))
    drawn.CopyInformation(sitk.ReadImage(scan[0]))
    for number, name in enumerate(["head", "bone"]):
        drawn.SetMetaData(f"Segment{number}_Name", name)
    sitk.WriteImage(drawn, file := tmp_path / "drawn.seg.nrrd")
    for made in super_resolve(scan[0], labels=[drawn, file], **EDGE)[1]:
        assert made.GetMetaData("Segment1_Name") == "bone" and sitk.GetArrayFromImage(made).all(axis=-1).any()


def test_arrays_serve_as_guides_and_masks():
    guide, fine_affine = -FINE.voxels.T, np.diag([-1, -1, 1, 1]) @ FINE.grid.ijk_to_lps
    with pytest.warns(SuperResolutionWarning, match="cover just what the image does"):
        guided = super_resolve(VOXELS, affine=AFFINE, guide=guide)
    np.testing.assert_allclose(super_resolve(VOXELS, affine=AFFINE, guide=(guide, fine_affine)), guided, atol=0.05)
    assert np.std(guided + guide) < np.std(super_resolve(VOXELS, affine=AFFINE, **EDGE) + guide)
    other = FINE.voxels.T.reshape(18, 10, 2, 24).mean(axis=2)
    placed = (other, fine_affine @ [[1, 0, 0, 0], [0, 2, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]])
    merged, affine = super_resolve([(VOXELS, AFFINE), placed], mask=[DRAWN, other > 100], **EDGE)
    assert merged.shape == guide.shape and np.allclose(affine, fine_affine)


@pytest.mark.parametrize(("unit", "size"), [("micron", 1000), ("meter", 0.001)])
def test_a_nibabel_image_is_read_and_returned_in_its_own_unit(unit, size):
    image = nib.Nifti1Image(VOXELS, np.diag([size, size, size, 1]) @ AFFINE)
    image.header.set_xyzt_units(unit)
    made, report = super_resolve(image, spacing=1, return_report=True, **EDGE)
    assert made.shape == FINE.grid.size_ijk and report["output"]["spacing_mm"] == pytest.approx([1, 1, 1])
    assert made.header.get_xyzt_units()[0] == unit and made.header.get_zooms() == pytest.approx([size] * 3)


def test_nibabel_labels_lie_on_a_file_that_is_read_by_its_other_form(tmp_path):
    image, aligned = nib.Nifti1Image(VOXELS, None), AFFINE + np.outer([6, -5, 8, 0], [0, 0, 0, 1])
    image.set_qform(AFFINE, "scanner")
    image.set_sform(aligned, "aligned")
    nib.save(image, path := tmp_path / "scan.nii")
    expected = super_resolve(image, labels=DRAWN, **EDGE)
    with pytest.warns(SuperResolutionWarning, match="sform"):
        made = super_resolve(path, labels=nib.Nifti1Image(DRAWN, aligned), **EDGE)[1]
    np.testing.assert_array_equal(made.dataobj, expected[1])
    np.testing.assert_allclose(made.affine, expected[0].affine, atol=1e-5)


def test_a_meta_tensor_keeps_its_channels_where_they_are(tmp_path):
    nib.save(nib.Nifti1Image(np.stack([VOXELS, 2 * VOXELS, -VOXELS], -1), AFFINE), path := tmp_path / "4d.nii")
    last = super_resolve(LoadImage()(path), **EDGE)
    first = super_resolve(LoadImage(ensure_channel_first=True)(path), **EDGE)
    assert first.shape == (3, *FINE.grid.size_ijk) and torch.equal(EnsureChannelFirst()(last), first)
    assert torch.equal(last.affine, first.affine) and super_resolve(last, scale=1, **EDGE).shape == last.shape


def subject():
    return tio.Subject(
        t2=tio.ScalarImage(tensor=VOXELS[None], affine=AFFINE, echo_time=90),
        t1=tio.ScalarImage(tensor=-FINE.voxels.T[None], affine=np.diag([-1, -1, 1, 1]) @ FINE.grid.ijk_to_lps),
        seg=tio.LabelMap(tensor=DRAWN[None], affine=AFFINE),
        lesions=tio.LabelMap(tensor=0 * DRAWN[None], affine=AFFINE),
        age=57,
    )


def test_a_torchio_subject_comes_back_with_its_label_maps():
    given = subject()
    sharp, labels = super_resolve(given.t2, labels=given.seg, spacing=1, **EDGE)
    made, reports = super_resolve(given, spacing=1, return_report=True, **EDGE)
    made.check_consistent_space()
    assert (type(sharp), type(labels), type(made.seg)) == (tio.ScalarImage, tio.LabelMap, tio.LabelMap)
    assert torch.equal(made.t2.data, sharp.data) and torch.equal(made["seg"].data, labels.data)
    assert (made.age, made.t2["echo_time"], list(reports)) == (57, 90, ["t2", "t1"]) and not made.lesions.data.any()
    assert given.t2.shape == (1, *VOXELS.shape)
    assert super_resolve(given.seg).data.unique().tolist() == [0, 1]


def test_the_torchio_transform_takes_a_guide_by_name_and_can_be_repeated():
    given, transform = subject(), pickle.loads(pickle.dumps(SuperResolve(guide=["t1"], like="t1", exclude=["lesions"])))
    made = tio.Compose([transform, tio.Flip(0, include=["t1"])])(given)
    sharp, labels = super_resolve(given.t2, labels=given.seg, guide=given.t1, like=given.t1)
    assert torch.equal(made.t2.data, sharp.data) and torch.equal(made.seg.data, labels.data)
    assert made.lesions.shape == given.lesions.shape and torch.equal(made.t1.data, given.t1.data.flip(1))
    assert torch.equal(made.history[0](given).t2.data, sharp.data)


@pytest.mark.parametrize("transform", [SuperResolve, lambda **options: SuperResolved("image", **options)])
def test_a_transform_refuses_bad_options_when_it_is_made(transform):
    with pytest.raises(TypeError, match="spaceing"):
        transform(spaceing=1)
    with pytest.raises(SuperResolutionError, match="unknown method"):
        transform(method="best")


@pytest.mark.parametrize("library", ["torchio", "monai"])
def test_the_documented_transforms(scan, monkeypatch, library):
    path, expected = scan
    monkeypatch.chdir(path.parent)
    nib.save(nib.Nifti1Image(DRAWN, AFFINE), "seg.nii")
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if library in block)
    exec(code, names := {})
    labels = super_resolve(path, labels=DRAWN)[1]
    for made, voxels in ((names["sharp"]["image"], expected.dataobj), (names["sharp"]["label"], labels)):
        np.testing.assert_array_equal(np.asarray(made.data)[0], voxels)
        np.testing.assert_allclose(np.asarray(made.affine), expected.affine, atol=1e-5)


def test_a_device_may_be_torchs(scan):
    assert super_resolve(scan[0], device=torch.device("cpu"), return_report=True, **EDGE)[1]["device"] == "cpu"
    with pytest.raises(SuperResolutionError, match="cannot use cuda:99"):
        super_resolve(scan[0], device=torch.device("cuda", 99))


@pytest.mark.parametrize("method", ["mtvnet", "inr"])
def test_the_callers_defaults_neither_matter_nor_change(method):
    expected = super_resolve(VOXELS, affine=AFFINE, method=method)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.autocast("cpu"), np.errstate(all="raise"):
            state = torch.get_rng_state()
            made, model = super_resolve(VOXELS, affine=AFFINE, method=method), load_model()
            assert (torch.empty(0).dtype, torch.empty(0).device.type, np.geterr()["over"]) == (
                torch.float64,
                "meta",
                "raise",
            )
            assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(made, expected)
    assert {(each.dtype, each.device.type) for each in model.parameters()} == {(torch.float32, "cpu")}


def test_messages_name_arguments(tmp_path):
    for series in (3, 4):
        axial_series(tmp_path, np.int16(SCAN.voxels), 4, f"s{series}-", series=series)
    with pytest.raises(SuperResolutionError, match="choose with series= from: 3"):
        super_resolve(tmp_path)
    assert len(super_resolve(tmp_path, series=[3, 4], return_report=True, **EDGE)[1]["inputs"]) == 2
    with pytest.warns(SuperResolutionWarning, match='give content="scan".$'):
        assert "--" not in str(super_resolve(DRAWN, affine=AFFINE, return_report=True)[1])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give it with --input-spacing MM or I,J,K", "give it with input_spacing="),
        ("try --spacing 1,1,0.5, or --thickness 2.5.", "try spacing=(1, 1, 0.5), or thickness=2.5."),
        ("--no-slice-correction keeps a--guide.nii", "slice_correction=False keeps a--guide.nii"),
        ("or use --each for all", "or use the command line's option 'each' for all"),
    ],
)
def test_how_flags_are_restated(message, expected):
    assert with_arguments(message, api._ARGUMENTS) == expected


def test_no_message_of_the_library_keeps_a_flag():
    files = [file for file in (ROOT / "SuperResolutionLib").rglob("*.py") if file.parent.name != "cli"]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and " --" in str(node.value)]
    assert len(texts) > 10
    assert not [text for text in texts if re.search(r"\s--[a-z]", with_arguments(text, api._ARGUMENTS))]
