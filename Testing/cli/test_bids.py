import csv
import json
from pathlib import Path

import pytest
from bids import BIDSLayout

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan

FINE = make_phantom((12, 14, 12))
SCAN = thick_slice_scan(FINE, 3)
OUT = Path("study/derivatives/superres")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("sub-01/anat/sub-01_FLAIR", "sub-01/fmap/sub-01_phasediff", "derivatives/x/sub-01/anat/sub-01_T2w"):
        io.write_volume(SCAN, f"study/{name}.nii.gz")
    io.write_volume(FINE, "study/sub-01/anat/sub-01_T1w.nii.gz")
    io.write_source(io.Source((SCAN, SCAN), frame_step=2.0), "study/sub-02/dwi/sub-02_dwi.nii.gz")
    texts = {
        "dataset_description.json": '{"Name": "Study", "BIDSVersion": "1.10.0"}',
        "FLAIR.json": '{"EchoTime": 0.1, "FlipAngle": 90}',
        "sub-01/anat/sub-01_FLAIR.json": '{"FlipAngle": 150, "SliceThickness": 3}',
        "dwi.bval": "0 1000\n",
        "sub-02/dwi/sub-02_dwi.bvec": "0 1\n0 0\n0 0\n",
    }
    for name, text in texts.items():
        Path("study", name).write_text(text)
    return lambda *more: main(["run", "--each", str(tmp_path / "study"), "-o", str(tmp_path / OUT), *more])


def table(path=OUT / "logs/superres.csv"):
    with path.open(encoding="utf-8", newline="") as file:
        return {row["scan"].rpartition("/")[2]: row for row in csv.DictReader(file)}


def test_pybids_reads_the_derivative(run, tmp_path):
    assert run() == 0
    layout = BIDSLayout("study", derivatives=OUT)
    flair, dwi = layout.get(scope="SuperResolution", desc="superres", extension=".nii.gz")
    assert (flair.filename, dwi.entities["suffix"]) == ("sub-01_desc-superres_FLAIR.nii.gz", "dwi")
    assert flair.get_metadata().items() >= {"EchoTime": 0.1, "FlipAngle": 150, "SliceThickness": 1}.items()
    tables = layout.get(scope="SuperResolution", extension=[".bval", ".bvec"])
    assert [Path(file.path).read_text() for file in tables] == ["0 1000\n", "0 1\n0 0\n0 0\n"]
    assert json.loads((OUT / "dataset_description.json").read_text())["DatasetType"] == "derivative"
    left = {name: row["output or cause"] for name, row in table().items() if row["status"] == "left alone"}
    assert left.keys() == {"sub-01_T1w", "sub-01_T2w", "sub-01_phasediff"} and left["sub-01_T1w"] == "already fine"
    assert not [file for file in OUT.rglob("*.*") if file.is_file() and tmp_path.name.encode() in file.read_bytes()]

    assert run("--all", "--include", "*_T1w.nii.gz", "--include", "sub-01/*FLAIR") == 0
    statuses = {name: row["status"] for name, row in table().items()}
    assert statuses.items() >= {"sub-01_FLAIR": "skipped", "sub-01_T1w": "done", "sub-02_dwi": "done"}.items()


def test_a_dry_run_writes_nothing(run, tmp_path, capsys):
    before = set(tmp_path.rglob("*"))
    assert run("--dry-run", "--spacing", "0.5") == 0
    assert capsys.readouterr().out.splitlines()[-1] == "2 left alone, 3 to do"
    assert set(tmp_path.rglob("*")) == before
    assert run("--include", "*.mha") == 1


def test_the_table_keeps_names_as_text_and_replaces_no_other_file(run):
    io.write_volume(SCAN, "plain/=1+1.nrrd")
    Path("out").mkdir()
    Path("out/superres.csv").write_text("mine")
    assert main(["run", "--each", "plain", "-o", "out"]) == 0
    assert Path("out/superres.csv").read_text() == "mine"
    assert table(Path("out/superres-2.csv"))["'=1+1"]["output or cause"] == "'=1+1.nii.gz"
