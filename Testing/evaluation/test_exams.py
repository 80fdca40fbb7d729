import csv
from dataclasses import replace

import numpy as np
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.evaluation.exams import Simulation
from SuperResolutionLib.evaluation.lesions import Lesions
from SuperResolutionLib.evaluation.metrics import coverage
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.evaluation.rendering import VIEWS, rendered
from SuperResolutionLib.evaluation.structures import Reference, above, labelled
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume

HEAD = make_phantom((48, 48, 48))
GRID = Grid.axis_aligned((40, 60, 60), (0.75, 0.5, 0.5))
EVERYWHERE = np.ones(GRID.shape, bool)


def ball(radius, centre=15.0):
    """Its value is the depth below its surface, in mm."""
    points = GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1))
    return (radius - np.linalg.norm(points - centre, axis=-1)).astype(np.float32)


def evaluated(folder, *words, code=0, table="results.csv"):
    assert main(["evaluate", *map(str, words), "-o", str(folder / "out"), "--overwrite"]) == code
    with (folder / "out" / table).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_two_balls_differ_by_what_geometry_says():
    truth = Volume(ball(10), GRID)
    found = Reference(above("ball", truth, 0), truth, EVERYWHERE).agreement(ball(11))
    assert found.surface_mm == pytest.approx(1, abs=0.04)
    assert found.volume_error == pytest.approx(33.1, abs=1)
    assert found.dice == pytest.approx(2 / 2.331, abs=0.005)


def test_a_dark_label_is_measured_apart_from_its_neighbour_and_can_be_lost():
    def dark(*balls):
        return 100 - 50 * np.clip(2 * np.max(balls, axis=0) + 0.5, 0, 1)

    neighbour = ball(2, (24, 15, 15))
    truth = Volume(dark(ball(4), neighbour), GRID)
    (structure,) = labelled(truth, 7 * (ball(4) > 0), {}, reach_mm=8)
    reference = Reference(structure, truth, EVERYWHERE)
    assert structure.name == "label 7"
    assert reference.agreement(dark(ball(3))).volume_error == pytest.approx(-57.8, abs=2.5)
    lost = reference.agreement(dark(neighbour))
    assert np.isnan(lost.surface_mm) and (lost.dice, lost.volume_error, lost.found) == (0, -100, 0)


def test_a_surface_looks_the_same_however_it_is_stored():
    depth = np.maximum(ball(8), ball(4, (22, 9, 20)))
    stored = Grid((60, 40, 60), GRID.index_to_lps[:, [2, 0, 1, 3]] * [-1, -1, 1, 1])
    for view in VIEWS:
        picture = rendered(depth, GRID, view)
        np.testing.assert_allclose(rendered(depth.transpose(2, 0, 1)[::-1, ::-1], stored, view), picture, atol=2e-3)
    rows, columns = np.nonzero(rendered(ball(4, (22, 9, 20)), GRID, "From the front"))
    assert rows.mean() < 40 and columns.mean() > 60  # the head is up, and the patient's left is on the right


def test_coverage_of_gaussian_errors():
    deviations = np.repeat([1.0, 3.0], [90_000, 10_000])
    errors = deviations * np.random.default_rng(0).standard_normal(deviations.size)
    assert coverage(errors, deviations) == pytest.approx((95.4, 50), abs=1)


def test_lesions_have_their_volume_and_contrast():
    flat = Volume(np.pad(np.full((36, 56, 56), 100, np.float32), 2), GRID)
    voxels, labels, names = Lesions((4,), 0.5).inserted(flat)
    assert len(names) >= 4 and labels.voxels.max() == len(names)
    added = (voxels.voxels - flat.voxels).sum() * GRID.spacing.prod() / len(names)
    assert added == pytest.approx(50 * np.pi / 6 * 4**3, rel=0.05)


def test_each_slice_moves_by_about_as_much_as_asked():
    grid = Grid.axis_aligned((160, 24, 24))
    ramp = Volume(np.broadcast_to(np.arange(24, dtype=np.float32), grid.shape), grid)
    still, moving = (Degradation((1, 1, 2), slice_motion=mm).scan(ramp).voxels for mm in (0, 0.5))
    shifts = (moving - still)[36:44, 12, 12]  # in the middle, where turning moves nothing
    assert 0.25 < shifts.std() < 0.8 and abs((moving - still)[:, 12, 12].mean()) < 0.2


def test_a_header_states_the_gap_and_the_zero_filling_which_the_scan_has():
    scanner = Degradation((1, 1, 4), gap=0.25, zero_fill=2)
    (bare,), (stated,) = (Simulation([scanner], header=header).exam(HEAD).scans for header in (False, True))
    assert bare.header.thickness is None and np.array_equal(bare.voxels, stated.voxels)
    assert (stated.header.thickness, stated.header.sampled_band) == (3, (1, 0.5, 0.5))
    power = np.abs(np.fft.rfft(stated.voxels * np.hanning(48))).mean((0, 1))
    assert power[16:].max() < 0.01 * power[8]


def test_a_merge_of_misaligned_series_beats_the_mean_of_still_ones(tmp_path):
    io.write_volume(HEAD, tmp_path / "head.nrrd")
    rows = evaluated(tmp_path, tmp_path / "head.nrrd", "--scale=1,1,4", "--scale=4,1,1", "--misalign=1", "--header")
    gains = {row["method"]: float(row["gain_db"]) for row in rows}
    assert gains["B-spline"] < gains["Mean of B-splines"] == 0 and gains["Automatic"] > 2


def test_a_guide_from_a_folder_helps_and_labels_are_measured(tmp_path):
    io.write_volume(HEAD, tmp_path / "t1" / "a.nrrd")
    io.write_volume(replace(HEAD, voxels=np.sqrt(HEAD.voxels.clip(0))), tmp_path / "t2" / "a.nii")
    io.write_volume(replace(HEAD, voxels=(HEAD.voxels > 700).astype("u1")), tmp_path / "white.nrrd")
    words = [tmp_path / "t1", "--scale=1,1,4", "--method=edge", "--told"]
    alone, guided = (evaluated(tmp_path, *words, *more)[2] for more in ([], ["--guide", tmp_path / "t2"]))
    assert float(guided["gain_db"]) > float(alone["gain_db"]) + 0.5
    rows = evaluated(tmp_path, *words, "--labels", tmp_path / "white.nrrd", "--threshold=300", table="structures.csv")
    assert [row["structure"] for row in rows] == ["above 300"] * 3 + ["label 1"] * 3
    assert all(float(rows[n + 2]["surface_mm"]) < float(rows[n]["surface_mm"]) for n in (0, 3))


def test_folders_of_real_pairs_are_matched_by_name(tmp_path, capsys):
    """As in RPLHR-CT, the first thick slice lies on the first thin one. Here the thick files state no spacing."""
    for seed, name in enumerate(["CT01", "CT02", "CT03"]):
        thin = make_phantom((45, 32, 32), seed=seed)
        io.write_volume(thin.cropped(np.s_[2:43, 0:32, 0:32]), tmp_path / "1mm" / f"{name}.nii.gz")
        thick = Volume(thick_slice_scan(thin, 5).voxels, thin.grid.cropped(np.s_[2:11, 0:32, 0:32]))
        if seed:
            io.write_volume(thick, tmp_path / "5mm" / f"{name}.nii.gz")
    words = [tmp_path / "1mm", "--coarse", tmp_path / "5mm"]
    rows = evaluated(tmp_path, *words, "--coarse-spacing=1,1,5", code=1)
    assert [row["volume"] for row in rows[::3]] == ["CT02.nii.gz", "CT03.nii.gz"]
    assert all(float(row["gain_db"]) > 0.3 for row in rows[2::3])
    assert "CT01.nii.gz was left out" in capsys.readouterr().err
    evaluated(tmp_path, *words, code=1)
    assert "--coarse-spacing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--deform=1"], "between series"),
        (["--misalign=1"], "between scans"),
        (["--gap=1"], "a gap is"),
        (["--guide-scale=2"], "more often"),
        (["--lesions=60"], "no room"),
        (["--coarse=x", "--header"], "for simulated scans"),
    ],
)
def test_an_impossible_exam_is_refused(tmp_path, capsys, words, complaint):
    io.write_volume(HEAD, tmp_path / "head.nrrd")
    assert main(["evaluate", str(tmp_path / "head.nrrd"), "-o", str(tmp_path / "out"), *words]) == 1
    assert complaint in capsys.readouterr().err
