"""Derivatives against the official BIDS validator, made with the command line of a BIDS App."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan

SCAN = thick_slice_scan(make_phantom((12, 14, 12)), 3)
MRI = {"MagneticFieldStrength": 3, "MRAcquisitionType": "2D", "EchoTime": 0.01, "PatientName": "Doe"}
PERFUSION = MRI | {"RepetitionTimePreparation": 4, "SliceTiming": [0, 0.1, 0.2, 0.3]}
ASL = {"ArterialSpinLabelingType": "PCASL", "PostLabelingDelay": 1.8, "LabelingDuration": 1.8, "M0Type": "Separate"}
ASL |= {"BackgroundSuppression": False, "TotalAcquiredPairs": 1}
PET = {"Manufacturer": "Siemens", "ManufacturersModelName": "HRRT", "Units": "Bq/mL", "BodyWeight": 70}
PET |= {"TracerName": "FDG", "TracerRadionuclide": "F18", "ModeOfAdministration": "bolus"}
PET |= {"InjectedRadioactivity": 350, "InjectedRadioactivityUnits": "MBq"}
PET |= {key + units: "n/a" for key in ("InjectedMass", "SpecificRadioactivity") for units in ("", "Units")}
PET |= {"TimeZero": "10:00:00", "ScanStart": 0, "InjectionStart": 0, "AcquisitionMode": "list mode"}
PET |= {"FrameTimesStart": [0, 60], "FrameDuration": [60, 60], "ImageDecayCorrected": True}
PET |= {"ImageDecayCorrectionTime": 0, "ReconMethodName": "OSEM", "ReconMethodParameterLabels": ["iterations"]}
PET |= {"ReconMethodParameterUnits": ["none"], "ReconMethodParameterValues": [10], "ReconFilterType": "none"}
PET |= {"AttenuationCorrection": "CT"}
SCANS = {
    "sub-01/anat/sub-01_T2w": (1, MRI),
    "sub-01/dwi/sub-01_dwi": (2, MRI | {"PhaseEncodingDirection": "j-", "TotalReadoutTime": 0.05}),
    "sub-02/perf/sub-02_asl": (2, PERFUSION | ASL),
    "sub-02/perf/sub-02_m0scan": (1, PERFUSION | {"IntendedFor": "bids::sub-02/perf/sub-02_asl.nii.gz"}),
    "sub-02/pet/sub-02_pet": (2, PET),
}
TEXTS = {
    "dataset_description.json": '{"Name": "Study", "BIDSVersion": "1.10.0"}',
    "dwi.bval": "0 1000\n",
    "dwi.bvec": "0 1\n0 0\n0 0\n",
    "sub-02/perf/sub-02_aslcontext.tsv": "volume_type\ncontrol\nlabel\n",
}


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (count, fields) in SCANS.items():
        io.write_source(io.Source((SCAN,) * count, frame_step=4.0 if count > 1 else None), f"study/{name}.nii.gz")
        Path(f"study/{name}.json").write_text(json.dumps(fields))
    for name, text in TEXTS.items():
        Path("study", name).write_text(text)


def errors_in(folder):
    scripts = sysconfig.get_path("scripts")
    settings = {"PATH": scripts + os.pathsep + os.environ["PATH"], "DENO_NO_UPDATE_CHECK": "1"}
    command = [Path(scripts, "bids-validator-deno"), folder, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    issues = json.loads(done.stdout)["issues"]["issues"]
    return [(one["code"], one.get("subCode"), one.get("location")) for one in issues if one["severity"] == "error"]


def test_subjects_run_side_by_side_into_a_valid_derivative():
    line = [sys.executable, "-m", "SuperResolutionLib.cli", "study", "out", "participant", "--method", "edge", "-q"]
    settings = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}
    jobs = [subprocess.Popen([*line, "--participant_label", label], env=settings) for label in ("01", "sub-02")]
    assert [job.wait() for job in jobs] == [0, 0]
    assert Path("out/logs/superres.csv").read_text().count(",done,") == len(SCANS)
    assert (
        main(["bids", "study", "out", "participant", "--include", "*T2w", "--report", "--transforms", "--overwrite"])
        == 0
    )
    assert errors_in("out") == []

    def fields(name):
        return json.loads(Path(f"out/sub-02/{name}.json").read_text())

    assert fields("pet/sub-02_desc-superres_pet").items() >= PET.items()
    assert fields("perf/sub-02_desc-superres_asl").items() >= ASL.items()
    assert fields("perf/sub-02_desc-superres_asl")["SliceTiming"] == sorted(PERFUSION["SliceTiming"] * 3)
    (intended,) = fields("perf/sub-02_desc-superres_m0scan")["IntendedFor"]
    assert Path("out", intended.removeprefix("bids::")).is_file()
    context = Path("out/sub-02/perf/sub-02_desc-superres_aslcontext.tsv")
    assert context.read_text() == TEXTS["sub-02/perf/sub-02_aslcontext.tsv"]

    Path("out/sub-01/anat/sub-01_desc-superres_T2w.json").write_text("{}")
    assert ("SIDECAR_KEY_REQUIRED", "SkullStripped") in [error[:2] for error in errors_in("out")]


def test_an_unknown_subject_is_named(capsys):
    assert main(["study", "out", "participant", "--participant_label", "01", "1"]) == 1
    assert "has no sub-1\n" in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["dwi.bvec", "dwi.json", "sub-02/perf/sub-02_aslcontext.tsv"])
def test_a_change_to_a_table_or_an_inherited_sidecar_is_a_change_of_input(name, capsys):
    line = ["study", "out", "participant", "--method", "edge", "--include", "*_dwi", "--include", "*_asl"]
    assert main(line) == 0
    Path("study", name).write_text(TEXTS.get(name, "{}") + "\n")
    assert main(line) == 1
    assert set(capsys.readouterr().out.splitlines()[-1].split(", ")) == {"1 failed", "1 skipped"}
