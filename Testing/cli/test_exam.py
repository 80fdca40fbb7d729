"""One grid for a whole exam, and the files that go beside a result."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import SuperResolutionLib
from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.io.segmentation import open_segmentation
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume
from SuperResolutionLib.volume.warp import depth_within, warp
from Testing.io import samples
from Testing.large.small_network import save_small_network

FINE = make_phantom((24, 28, 26))
SCAN = thick_slice_scan(FINE, 3)
SEG = replace(SCAN, voxels=np.array([0, 2, 41], np.uint8)[np.digitize(SCAN.voxels, [100, 450])])
TURNED = Grid((26, 24, 28), FINE.grid.index_to_lps @ [[0, -1, 0, 23], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, volume in (("scan.nii", SCAN), ("seg.nii.gz", SEG), ("t1.nrrd", replace(FINE, voxels=900 - FINE.voxels))):
        io.write_volume(volume, name)
    return lambda line: main(["run", *line.split()])


def write_grid(grid):
    io.write_volume(Volume(np.ones(grid.shape, np.uint8), grid), "like.nrrd")


def record(name):
    return json.loads(Path(name).read_text())["SuperResolution"]


def test_a_scan_its_guide_and_its_labels_come_out_on_one_grid(run):
    assert run("scan.nii -o sharp.nii.gz --guide t1.nrrd --like t1.nrrd --labels seg.nii.gz") == 0
    sharp, seg = io.read_volume("sharp.nii.gz"), io.read_volume("sharp_seg.nii.gz")
    for volume in (sharp, seg):
        np.testing.assert_allclose(volume.grid.corners_lps(), FINE.grid.corners_lps(), atol=1e-4)
    truth, as_drawn = np.array([0, 2, 41])[np.digitize(FINE.voxels, [100, 450])], SEG.voxels.repeat(3, 0)
    assert np.mean(seg.voxels != truth) < 0.8 * np.mean(as_drawn != truth)
    assert (seg.voxels == as_drawn).reshape(8, 3, -1).sum(axis=1).min() == 2
    assert "guided" in record("sharp.json")["methods_sentence"]


def test_a_grid_with_the_same_axes_in_another_order_needs_no_interpolation(run):
    write_grid(TURNED)
    assert run("scan.nii -o plain.nii") == run("scan.nii -o turned.nii --like like.nrrd") == 0
    plain = io.read_volume("plain.nii").voxels
    np.testing.assert_array_equal(io.read_volume("turned.nii").voxels, plain[::-1].transpose(2, 0, 1))


@pytest.mark.parametrize("output", ["out.nrrd", "out/"])
def test_an_oblique_grid_that_reaches_beyond_the_scan(run, output):
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.from_euler("xz", [20, 30], degrees=True).as_matrix(), (8, -3, -2)
    write_grid(grid := FINE.grid.with_spacing(0.9).moved(motion))
    assert run(f"scan.nii -o {output} --like like.nrrd --labels seg.nii.gz") == 0
    result, inside = io.read_volume(output), depth_within(grid, FINE.grid) > 0
    np.testing.assert_allclose(result.grid.corners_lps(), grid.corners_lps(), atol=1e-3)
    truth, linear = warp(FINE.voxels, FINE.grid, grid, 3), warp(SCAN.voxels, SCAN.grid, grid, 1)
    assert np.std((result.voxels - truth)[inside]) < 0.9 * np.std((linear - truth)[inside])
    (seg,) = open_segmentation("out_seg.dcm" if output == "out/" else "out_seg.nrrd", [io.open_source(output)]).layers
    seg = np.array([0, 2, 41])[seg.voxels] if output == "out/" else seg.voxels[:, :, :]  # SEG counts from 1
    assert np.abs(result.voxels[depth_within(grid, FINE.grid) < -0.5]).max() < 0.1 and not seg[~inside].any()
    assert np.mean((seg == warp(SEG.voxels, SEG.grid, grid, 0))[inside]) > 0.8


@pytest.mark.parametrize("output", ["out.nii.gz", "out.ome.zarr"])
def test_a_tilted_label_map_gains_no_labels(run, capsys, output):
    tilted = SEG.grid.index_to_lps.copy()
    tilted[1, 0] = 0.7
    io.write_volume(replace(SEG, grid=Grid(SEG.grid.shape, tilted)), "tilted.nrrd")
    assert run(f"tilted.nrrd -o {output}") == 0
    assert np.unique(io.read_volume(output).voxels).tolist() == [0, 2, 41]
    assert "label map" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--labels t1.nrrd", "no label map"),
        ("--labels seg.nii.gz --labels seg.nii.gz", "same name"),
        ("--labels seg.nii.gz", "--overwrite"),
        ("--labels seg.nii.gz --labels out_seg.nii --overwrite", "an input"),
        ("--labels like.nrrd", "outside the output"),
        ("--like like.nrrd", "does not overlap"),
        ("--like t1.nrrd --scale 2", "--like"),
        ("--guide missing.nii", "No such file"),
    ],
)
def test_a_refusal_changes_nothing(run, tmp_path, capsys, line, cause):
    write_grid(Grid(FINE.grid.shape, FINE.grid.index_to_lps + np.eye(4, k=3) * 500))
    io.write_volume(SEG, "out_seg.nii")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(f"scan.nii -o out.nii {line}") == 1
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_record_says_how_and_names_nobody(run, tmp_path):
    samples.tilted_sphere_series(tmp_path / "Doe^Jane (1)")
    weights = save_small_network(tmp_path / "Doe.safetensors")
    assert main(["run", str(tmp_path / "Doe^Jane (1)"), "-o", "Doe.nii", "--weights", str(weights)]) == 0
    text, facts = Path("Doe.json").read_text(), record("Doe.json")
    assert not [word for word in ("Doe", tmp_path.name, *samples.IDENTIFIERS.values()) if word in text]
    assert any(note.startswith("input 1 has a gantry tilt") for note in facts["notes"])
    assert facts["weights_sha256"] == hashlib.sha256(Path(weights).read_bytes()).hexdigest()
    assert facts["inputs"][0]["profile_source"] == "header" and facts["inputs"][0]["residual"] > 0
    cited = (Path(SuperResolutionLib.__file__).parents[1] / "CITATION.cff").read_text()
    assert f"\nversion: {facts['version']}\n" in cited


def test_only_its_own_record_is_replaced(run):
    assert run("scan.nii -o scan.nrrd") == 0
    assert not Path("scan.json").exists() and record("scan.nrrd.json")
    Path("out.json").write_text(mine := '{"EchoTime": 0.1}')
    assert run("scan.nii -o out.nrrd") == run("scan.nii -o out.nrrd --overwrite --profile box") == 0
    assert Path("out.json").read_text() == mine and record("out.nrrd.json")["options"] == {"profile": ["box"]}
    assert run("scan.nii -o two.mha") == run("scan.nii -o two.nrrd --overwrite") == 0
    assert record("two.json")["output_format"] == ".mha"
    Path("out.nrrd.json").write_text(mine)
    assert run("scan.nii -o out.nrrd --overwrite") == 1
    assert Path("out.nrrd.json").read_text() == mine


def test_a_sidecar_is_carried_over_with_its_geometry_corrected(run):
    kept = {"EchoTime": 0.1, "Modality": "MR", "ImageType": ["ORIGINAL"], "PatientPosition": "HFS"}
    geometry = {"SliceThickness": 3, "SliceTiming": [0] * 8, "PhaseEncodingDirection": "j-", "TotalReadoutTime": 0.05}
    private = {"PatientName": "Doe", "PatientID": 7, "SeriesDescription": "Doe", "AcquisitionDateTime": "2001"}
    private |= {"DOB": 19000101, "BodyWeight": 70, "ScannerType": "Doe", "FlipAngle": "Doe"}
    Path("scan.json").write_text(json.dumps(kept | geometry | private))
    write_grid(TURNED.with_spacing((1, 1, 0.5)))
    assert run("scan.nii -o out.nii --like like.nrrd") == 0
    fields = json.loads(Path("out.json").read_text())
    del fields["SuperResolution"]
    assert fields == kept | {"SliceThickness": 1, "PhaseEncodingDirection": "i-", "TotalReadoutTime": 0.1}


def test_gradients_keep_their_direction_in_the_patient(run):
    def in_patient(name):
        axes = nib.load(f"{name}.nii").affine[:3, :3]
        return (axes / np.linalg.norm(axes, axis=0)) @ (
            np.loadtxt(f"{name}.bvec") * [[-1 if np.linalg.det(axes) > 0 else 1], [1], [1]]
        )

    io.write_source(io.Source((SCAN, SCAN), frame_step=1.0), "dwi.nii")
    Path("dwi.bval").write_text("1000 1000\n")
    Path("dwi.bvec").write_text("0.6 0\n0.8 0.6\n0 -0.8\n")
    write_grid(TURNED)
    assert run("dwi.nii -o out.nii") == 0
    assert Path("out.bvec").read_text() == Path("dwi.bvec").read_text()
    Path("out.bval").write_text("mine")
    assert run("dwi.nii -o out.nii --like like.nrrd --overwrite") == 0
    np.testing.assert_allclose(in_patient("out"), in_patient("dwi"), atol=1e-5)
    assert Path("out.bval").read_text() == "mine"


def test_overwriting_removes_what_belonged_to_the_old_result_and_nothing_else(run):
    io.write_source(io.Source((SCAN, SCAN), frame_step=1.0), "dwi.nii")
    Path("dwi.bval").write_text("0 1000\n")
    for name in ("edited.nii", "reused.nii"):
        io.write_volume(SEG, name)
    assert run("dwi.nii -o out.nii --method edge --labels seg.nii.gz --labels edited.nii --labels reused.nii") == 0
    Path("out_copy.nii").write_bytes(Path("out_seg.nii").read_bytes())
    io.write_volume(SEG, "out_edited.nii", overwrite=True)
    assert Path("out.bval").exists()
    assert run("scan.nii -o out.nii --method edge --like out_reused.nii --overwrite") == 0
    left = {path.name for path in Path().glob("out*")}
    assert left == {"out.nii", "out.json", "out_copy.nii", "out_edited.nii", "out_reused.nii"}
