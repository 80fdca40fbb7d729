import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from Testing.evaluation.test_evaluate import AWKWARD_NAME, Page

HEAD = make_phantom((72, 72, 72))
DEPTH = np.linalg.norm(np.moveaxis(np.indices(HEAD.grid.shape), 0, -1) - 35.5, axis=-1)
NOISE = np.random.default_rng(0).normal(0, 2, DEPTH.shape)
CT = replace(HEAD, voxels=(np.interp(DEPTH, [30, 31, 33, 34], [35, 1500, 1500, -1000]) + NOISE).astype(np.float32))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_volume(CT, "fine.nrrd")
    io.write_volume(thick_slice_scan(CT, 3), "thick.nrrd")
    io.write_volume(replace(CT, voxels=np.uint8(DEPTH < 22)), "brain.nrrd")


@pytest.fixture
def striped(monkeypatch):
    """A method that is as sharp as ever, but draws bands of 15 HU."""
    enlarge = pipeline.enlarge

    def with_bands(*given, **more):
        result = enlarge(*given, **more)
        voxels = result.volume.voxels
        voxels += 0.006 * np.ptp(voxels) * np.sin(np.arange(len(voxels)))[:, None, None]
        return result

    monkeypatch.setattr(pipeline, "enlarge", with_bands)


def evaluated(line):
    assert main(f"evaluate fine.nrrd -o out --overwrite --told {line}".split()) == 0
    with Path("out/results.csv").open(encoding="utf-8", newline="") as file:
        return {name: float(value) for name, value in list(csv.DictReader(file))[-1].items() if "_" in name and value}


def test_bands_that_the_full_range_hides_are_a_loss(striped, capsys):
    row = evaluated("--scale 1,1,3")
    assert row["gain_db"] > 1 and row["quiet_gain_db"] < -3 and "brain_gain_db" in row
    masked = evaluated("--scale 1,1,3 --mask brain.nrrd")
    assert masked["gain_db"] < -3 and masked["brain_gain_db"] < -3
    assert main(["check", "fine.nrrd", "--scale", "1,1,3", "--profile", "gaussian"]) == 0
    assert "Worse than interpolation: quiet tissue" in capsys.readouterr().out


def test_the_check_scores_within_the_mask(striped, capsys):
    assert main(["check", "fine.nrrd", "--scale", "1,1,3", "--profile", "box", "--mask", "brain.nrrd"]) == 0
    assert "Worse than interpolation: full range, quiet tissue, brain window" in capsys.readouterr().out


def test_the_check_passes_a_good_result(capsys):
    io.write_volume(thick_slice_scan(HEAD, 3), "mri.nrrd")
    assert main(["check", "mri.nrrd", "--profile", "gaussian"]) == 0
    assert "No visible loss" in capsys.readouterr().out


def test_a_real_pair_scores_what_its_simulation_does():
    pair, simulated = evaluated("--coarse thick.nrrd"), evaluated("--scale 1,1,3")
    for name, value in pair.items():
        assert value == pytest.approx(simulated[name], abs=0.5 if name.endswith("percent") else 0.05)
    assert pair["gain_db"] > 1


def test_a_runs_page_shows_three_planes_in_three_windows_and_names_no_file():
    Path("thick.nrrd").rename(AWKWARD_NAME)
    words = ["run", AWKWARD_NAME, "-o", "sharp.nii", "--scale", "1", "--report"]
    assert main(words) == 0
    page = Page(Path("sharp.html"))
    assert len(page.links) == 3 * 3 * 3 + 3 and "Brain window, 0 to 80" in page.texts
    assert "knie" not in "".join(page.texts)
    Path("sharp.nii").unlink()
    assert main(words) == main([*words, "fine.nrrd", "--overwrite"]) == 1
