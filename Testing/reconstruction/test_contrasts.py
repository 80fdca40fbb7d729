"""An exam of three contrasts, each thick in another plane."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from SuperResolutionLib import io, pipeline, super_resolve
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.volume import Volume

SPACINGS = {"t1": (1, 1, 4), "t2": (4, 1, 1), "flair": (1, 4, 1)}
GRID = Grid.axis_aligned((56, 56, 56))
METHODS = ["auto", "inr"]


def scanned(voxels, name, spacing=None):
    fine = Grid.axis_aligned(voxels.shape)
    grid = fine.with_spacing(spacing or SPACINGS[name])
    return Volume(Acquisition.named(grid, "gaussian").forward(voxels, fine).astype(np.float32), grid, name)


def enlarge(scans, method="auto", **options):
    return pipeline.enlarge(scans[:1], Request(method, profile="gaussian", device="cpu", **options), guides=scans[1:])


def decibels_over(result, other, truth):
    errors = [(each.voxels - truth)[4:-4, 4:-4, 4:-4] for each in (other, result)]
    return 10 * np.log10(np.mean(errors[0] ** 2) / np.mean(errors[1] ** 2))


def block(shared, name):
    box = as_box((44, 44, 10), (100, 100, 66))
    return io.read_volume(shared / f"volumes/train/{name}.nii.gz").voxels[box].astype(np.float32)


@pytest.fixture(scope="module")
def truths(shared):
    return {name: block(shared, f"mr_{name}_stroke") for name in SPACINGS}


@pytest.fixture(scope="module")
def exam(truths):
    return [scanned(voxels, name) for name, voxels in truths.items()]


@pytest.mark.parametrize("method", METHODS)
def test_every_contrast_gains_from_the_others_though_the_patient_moved(exam, truths, method):
    motion = np.eye(4)
    motion[:3, 3] = (1.5, -2, 1)
    moved = [exam[0], replace(exam[1], grid=exam[1].grid.moved(motion)), exam[2]]
    result = enlarge(moved, method, sharpen_guides=True)
    assert [guide.translation_mm for guide in result.guides] == pytest.approx([2.7, 0], abs=0.4)
    for scan, sharp in zip(exam, (result.volume, *result.sharp_guides), strict=True):
        assert sharp.name == scan.name and sharp.grid.box_of(GRID)
        assert decibels_over(sharp, enlarge([scan], method).volume, truths[scan.name]) > 0.2


def test_a_thick_guide_of_another_person_is_refused(exam, shared):
    with pytest.raises(SuperResolutionError, match="same person"):
        enlarge([exam[0], scanned(block(shared, "mr_flair_ms07"), "flair")])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("share", [0.3, -0.15])
def test_a_lesion_in_one_contrast_does_not_appear_in_another(exam, truths, method, share):
    places = [(k + n, j, i) for n, (j, i) in enumerate([(18, 17), (19, 38), (40, 19), (37, 36)]) for k in (16, 36)]
    balls = [np.linalg.norm(np.moveaxis(np.indices(GRID.shape), 0, -1) - place, axis=-1) <= 3 for place in places]
    spans = {name: np.ptp(np.quantile(voxels, [0.001, 0.999])) for name, voxels in truths.items()}
    marked = scanned(truths["t2"] + share * spans["t2"] * np.any(balls, axis=0), "t2")
    plain, with_lesions = (enlarge([exam[2], guide], method).volume.voxels for guide in (exam[1], marked))
    assert max(abs((with_lesions - plain)[ball].mean() / (share * spans["flair"])) for ball in balls) < 0.05


HEAD = make_phantom((32, 36, 32)).voxels
PHANTOMS = {"t1": HEAD, "t2": 900 - HEAD, "flair": 3 * HEAD}


def test_a_guide_in_the_scans_own_plane_lends_nothing_and_still_gets_its_result():
    scans = [scanned(PHANTOMS["t1"], "t1"), scanned(PHANTOMS["t2"], "t2", SPACINGS["t1"])]
    result = enlarge(scans, sharpen_guides=True)
    assert "lent no edges" in " ".join(result.notes) and len(result.sharp_guides) == 1
    np.testing.assert_array_equal(result.volume.voxels, enlarge(scans[:1]).volume.voxels)
    with pytest.raises(SuperResolutionError, match="no guide to sharpen"):
        enlarge(scans[:1], sharpen_guides=True)


def test_one_command_or_one_call_does_the_exam(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, voxels in PHANTOMS.items():
        scan = scanned(voxels, name)
        io.write_volume(replace(scan, voxels=scan.voxels.astype("i2" if name == "t2" else "f4")), f"{name}.nrrd")
    line = "run t1.nrrd -o sharp.nii.gz --guide t2.nrrd --guide flair.nrrd --sharpen-guides --device cpu"
    assert main(line.split()) == 0
    called = super_resolve("t1.nrrd", guide=["t2.nrrd", "flair.nrrd"], sharpen_guides=True, device="cpu")
    for (name, truth), ending, image in zip(PHANTOMS.items(), ("", "_t2", "_flair"), called, strict=True):
        written = io.read_volume(f"sharp{ending}.nii.gz").voxels
        assert written.dtype == ("i2" if name == "t2" else "f4") and np.std(written - truth) < 0.4 * truth.std()
        np.testing.assert_allclose(sitk.GetArrayFromImage(image), written, atol=1)
    record = json.loads(Path("sharp.json").read_text())["SuperResolution"]
    assert [guide["name"] for guide in record["guides"]] == ["guide 1", "guide 2"] and record["weights_sha256"]
    assert record["guide"] == record["guides"][0] and "MTVNet" in record["methods_sentence"]

    Path("sharp.nii.gz").unlink()
    kept = Path("sharp_t2.nii.gz").read_bytes()
    assert main(line.split()) != 0 and Path("sharp_t2.nii.gz").read_bytes() == kept
