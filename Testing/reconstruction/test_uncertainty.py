from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
import torch

from SuperResolutionLib import io, pipeline, super_resolve
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.metrics import coverage
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.io.zarr import sink
from SuperResolutionLib.output_grid import on_grid
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.resample import resample
from SuperResolutionLib.volume.volume import Volume

HEAD = make_phantom((40, 48, 44))
SCAN = thick_slice_scan(HEAD)
SCAN = replace(SCAN, voxels=SCAN.voxels + 8 * np.random.default_rng(0).standard_normal(SCAN.grid.shape, "f4"))
ASKED = Request(uncertainty=True)


def deviations(scans, request=ASKED, **others):
    return pipeline.enlarge(scans, request, **others).uncertainty[0].voxels


def padded_ct():
    voxels = np.rint(2 * SCAN.voxels - 1000).astype(np.int16)
    voxels[:, :5] = -3024
    return replace(SCAN, voxels=voxels)


@pytest.mark.parametrize("method", ["mtvnet", "edge", "linear"])
def test_it_rises_with_the_error_and_leaves_the_result_as_it_is(method):
    result = pipeline.enlarge([SCAN], replace(ASKED, method=method))
    errors, spread = np.abs(result.volume.voxels - HEAD.voxels), result.uncertainty[0].voxels
    assert errors[spread > np.median(spread)].mean() > 3 * errors[spread < np.median(spread)].mean()
    plain = pipeline.enlarge([SCAN], Request(method))
    assert np.array_equal(plain.volume.voxels, result.volume.voxels) and not plain.uncertainty


@pytest.mark.parametrize(("method", "ratio"), [("auto", 4), ("auto", 10), ("edge", 4), ("spline", 4)])
def test_it_is_calibrated_on_an_unseen_head(shared, method, ratio):
    fine = io.read_volume(shared / "volumes/test/mr_t1_philips.nii.gz")
    result = pipeline.enlarge([thick_slice_scan(fine, ratio)], replace(ASKED, method=method))
    covered, held = coverage(result.volume.voxels - fine.voxels, result.uncertainty[0].voxels)
    assert 88 < covered < 99 and held > 20


def test_thicker_slices_raise_it_and_a_second_series_lowers_it_only_where_it_lies():
    alone = deviations([SCAN], replace(ASKED, method="edge"))
    assert deviations([thick_slice_scan(HEAD, 8)], replace(ASKED, method="edge")).mean() > 1.15 * alone.mean()
    merged = deviations([SCAN, thick_slice_scan(HEAD, axis=1).cropped(np.s_[0:40, 0:12, 0:24])])
    within, beyond = (merged[..., part].mean() / alone[..., part].mean() for part in (np.s_[:20], np.s_[30:]))
    assert within < 0.85 * beyond and beyond > 0.8


def test_it_follows_the_units_and_not_the_order_of_storage():
    request = replace(ASKED, method="edge")
    mirrored = Grid(SCAN.grid.shape, SCAN.grid.index_to_lps * [1, 1, -1, 1])
    other = deviations([Volume(SCAN.voxels[..., ::-1] / 64 - 3, mirrored)], request)
    np.testing.assert_allclose(64 * other[..., ::-1], deviations([SCAN], request), rtol=0.05)


def test_a_region_another_grid_and_padding():
    ct = padded_ct()
    whole = deviations([ct])
    assert whole.dtype == np.float32 and not whole[:, :5].any() and whole[:, 5:].all()
    box = np.s_[8:24, 10:30, 4:20]
    part = deviations([ct], replace(ASKED, region=tuple(HEAD.grid.cropped(box).corners_lps())))
    np.testing.assert_allclose(part, whole[box], rtol=0.04)
    turned = deviations([ct], on_grid(ASKED, Grid((50, 48, 40), HEAD.grid.index_to_lps[:, [2, 1, 0, 3]])))
    assert not turned[44:].any()
    np.testing.assert_allclose(turned[:44].T, whole, rtol=0.04)


def test_blocks_equal_memory_after_an_interruption(tmp_path, monkeypatch):
    io.write_volume(padded_ct(), tmp_path / "ct.nrrd")
    words = ["run", str(tmp_path / "ct.nrrd"), "-o", str(tmp_path / "a.ome.zarr"), "--block-size=32", "--uncertainty"]
    run_block, done = sink.run_block, []

    def failing(job, block, *rest):
        done.append(block)
        if len(done) == 3:
            raise KeyboardInterrupt
        return run_block(job, block, *rest)

    monkeypatch.setattr(sink, "run_block", failing)
    assert main(words) == 130
    assert not (tmp_path / "a_uncertainty.ome.zarr").exists()
    assert main(words) == 0 and done[3] == done[2]
    expected = deviations([padded_ct()])
    np.testing.assert_allclose(io.read_volume(tmp_path / "a_uncertainty.ome.zarr").voxels, expected, rtol=0.04)
    assert {path.name for path in tmp_path.iterdir()} == {"ct.nrrd", "a.json", "a.ome.zarr", "a_uncertainty.ome.zarr"}


def test_the_file_has_every_frame_is_in_the_report_and_goes_with_its_result(tmp_path, capsys):
    frames = (SCAN, replace(SCAN, voxels=4 * SCAN.voxels))
    io.write_source(io.Source(frames, 2.0), tmp_path / "series.nii")
    words, made = (
        ["run", str(tmp_path / "series.nii"), "-o", str(tmp_path / "a.nii.gz")],
        tmp_path / "a_uncertainty.nii.gz",
    )
    made.write_bytes(b"the user's")
    assert main([*words, "--uncertainty"]) == 1 and "exists" in capsys.readouterr().err
    assert made.read_bytes() == b"the user's" and not (tmp_path / "a.nii.gz").exists()
    assert main([*words, "--uncertainty", "--report", "--overwrite"]) == 0
    first, second = io.open_source(made).stacked()
    np.testing.assert_allclose(first, deviations([SCAN]), rtol=0.04)
    np.testing.assert_allclose(second, 4 * first, rtol=0.04)
    assert "<h2>Uncertainty</h2>" in (tmp_path / "a.html").read_text("utf-8")
    assert main([*words, "--overwrite"]) == 0 and not made.exists()


def test_a_dicom_series_says_that_it_is_no_scan(tmp_path):
    io.write_volume(padded_ct(), tmp_path / "ct.nrrd")
    assert main(["run", str(tmp_path / "ct.nrrd"), "-o", f"{tmp_path}/a/", "--modality=CT", "--uncertainty"]) == 0
    result, spread = (pydicom.dcmread(next((tmp_path / name).iterdir())) for name in ("a", "a_uncertainty"))
    assert spread.SeriesDescription.startswith("Uncertainty") and spread.SeriesNumber != result.SeriesNumber
    assert (spread.StudyInstanceUID, spread.FrameOfReferenceUID) == (
        result.StudyInstanceUID,
        result.FrameOfReferenceUID,
    )
    assert spread.PatientID == result.PatientID
    np.testing.assert_allclose(io.read_volume(tmp_path / "a_uncertainty").voxels, deviations([padded_ct()]), 0.3, 3)


@pytest.mark.parametrize(
    "kind", [np.asarray, torch.from_numpy, lambda x: nibabel.Nifti1Image(x, np.diag([1, 1, 4, 1]))]
)
def test_python_returns_floats_in_the_kind_of_the_image(kind):
    given = kind(np.ascontiguousarray((SCAN.voxels.T / 50).clip(0).astype(np.uint8)))
    placed = {} if hasattr(given, "affine") else {"input_spacing": (1, 1, 4)}
    image, spread, _ = super_resolve(given, uncertainty=True, return_report=True, **placed)
    assert type(spread) is type(image) and spread.shape == image.shape
    values = np.asarray(nibabel.Nifti1Image.from_bytes(spread.to_bytes()).dataobj if not placed else spread)
    assert values.dtype == np.float32 and 0 < np.median(values) < 3


@pytest.mark.parametrize(("method", "order"), [("linear", 1), ("spline", 3)])
def test_the_baselines_are_plain_interpolation(method, order, tmp_path, capsys):
    io.write_volume(SCAN, scan := tmp_path / "scan.nrrd")
    assert main(["run", str(scan), "-o", str(tmp_path / "a.nrrd"), "--method", method]) == 0
    expected = resample(SCAN.voxels, SCAN.grid, HEAD.grid, order)
    np.testing.assert_allclose(io.read_volume(tmp_path / "a.nrrd").voxels, expected, atol=0.01)
    assert main(["run", str(scan), str(scan), "-o", str(tmp_path / "b.nrrd"), "--method", method]) == 1
    assert "takes one scan" in capsys.readouterr().err
