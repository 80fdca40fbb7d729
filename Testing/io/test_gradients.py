"""Diffusion gradients point the same way in the patient in every format."""

import subprocess
from pathlib import Path

import dcm2niix
import nrrd
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from Testing.io.samples import MR, dicom_slice, random_volume, save_series

B_VALUES = np.array([0, 1000, 1000, 250.0])
DIRECTIONS = np.array([[0, 0, 0], [0.6, 0.48, 0.64], [0, 0.6, -0.8], [-0.8, 0.36, 0.48]])
FRAMES = [random_volume((4, 8, 10), "uint16", seed).voxels // 16 for seed in range(4)]
AXES = Rotation.from_rotvec([0.2, -0.1, 0.15]).as_matrix().T


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_gradients(path):
    gradients = io.open_source(path).gradients
    np.testing.assert_allclose(gradients.b_values, B_VALUES, atol=0.1)
    # A gradient and its opposite weight alike.
    np.testing.assert_allclose(np.abs((gradients.directions_lps * DIRECTIONS).sum(axis=1)), [0, 1, 1, 1], atol=1e-5)


def series(maker):
    datasets = []
    for frame, (b_value, direction) in enumerate(zip(B_VALUES, DIRECTIONS, strict=True)):
        for k, plane in enumerate(FRAMES[frame]):
            stated = MR | {"Manufacturer": maker, "InstanceNumber": 4 * frame + k + 1, "AcquisitionNumber": frame + 1}
            stated |= {"PatientPosition": "HFS", "InPlanePhaseEncodingDirection": "COL", "ScanningSequence": "EP"}
            datasets.append(dataset := dicom_slice(plane, 2 * k * AXES[2], AXES[:2].ravel(), **stated))
            if maker == "SIEMENS":
                block = dataset.private_block(0x0019, "SIEMENS MR HEADER", create=True)
                block.add_new(0x0C, "IS", int(b_value))
                block.add_new(0x0E, "FD", direction.tolist())
            else:
                nominal = [1000 * bool(b_value), 8, 0, 0]
                dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x39, "IS", nominal)
                block = dataset.private_block(0x0019, "GEMS_ACQU_01", create=True)
                for element, part in enumerate(AXES @ direction * [-1, -1, 1] * np.sqrt(b_value / 1000), 0xBB):
                    block.add_new(element, "DS", f"{part:.6f}")
    return save_series(Path("dicom"), datasets)


def converted(folder):
    subprocess.run([dcm2niix.bin, "-f", "converted", "-o", ".", folder], check=True, capture_output=True)
    return "converted.nii"


@pytest.mark.parametrize("maker", ["SIEMENS", "GE MEDICAL SYSTEMS"])
def test_a_scanners_gradients_are_read_as_dcm2niix_reads_them(maker):
    assert_gradients(folder := series(maker))
    assert_gradients(converted(folder))


def test_they_survive_a_chain_of_formats():
    previous = series("SIEMENS")
    for output in ("a.nii.gz", "b.nrrd", "c.mha", "d.nii", "d.tif", "e/"):
        assert main(["run", str(previous), "-o", output, "--method", "edge", "--spacing", "1", "-q"]) == 0
        assert_gradients(previous := output)
    header = nrrd.read_header("b.nrrd")
    vectors = [header[f"DWMRI_gradient_{frame:04}"].split() for frame in range(4)]
    np.testing.assert_allclose(np.array(vectors, float), DIRECTIONS * [[0], [1], [1], [0.5]], atol=1e-5)
    assert_gradients(converted("e"))


@pytest.mark.parametrize("form", ["gradient", "B-matrix"])
def test_a_nrrds_space_and_measurement_frame_are_followed(form):
    header = {"space": "right-anterior-superior", "space directions": [*np.eye(3), [np.nan] * 3]}
    header |= {"kinds": [*["space"] * 3, "list"], "measurement frame": AXES, "modality": "DWMRI", "DWMRI_b-value": 1000}
    for frame, vector in enumerate(DIRECTIONS * [-1, -1, 1] @ AXES.T * np.sqrt(B_VALUES / 1000)[:, None]):
        numbers = vector if form == "gradient" else np.outer(vector, vector)[np.triu_indices(3)]
        header[f"DWMRI_{form}_{frame:04}"] = " ".join(map(str, numbers))
    nrrd.write("scan.nrrd", np.array(FRAMES).T, header)
    assert_gradients("scan.nrrd")


@pytest.mark.parametrize(
    ("bval", "bvec", "cause"),
    [
        ("\ufeff0 5\r\n\r\n", "nan\t0.6\r\nnan\t0.8\r\nnan\t0\r\n", None),
        ("0\n5", "0,0,0\n0.6,0.8,0", None),
        ("0, 5", "0, 0, 0\n0.6, 0.8, 0", None),
        ("0 5 5", "0 0.6\n0 0.8\n0 0", "a.bval describes 3 frames"),
        ("0 5", "0 0,6\n0 0,8\n0 0", "points for decimals"),
        ("0 5", "0 0.6\n0 0.8", "three rows"),
    ],
)
def test_tables_as_people_save_them(bval, bvec, cause):
    volume = random_volume(turned=False)
    io.write_source(io.Source((volume, volume), frame_step=1.0), "a.nii")
    Path("a.bval").write_bytes(bval.encode())
    Path("a.bvec").write_bytes(bvec.encode())
    if cause:
        with pytest.raises(SuperResolutionError, match=cause):
            io.open_source("a.nii")
    else:
        gradients = io.open_source("a.nii").gradients
        np.testing.assert_allclose([gradients.b_values], [[0, 5]])
        np.testing.assert_allclose(gradients.directions_lps, [[0, 0, 0], [-0.6, 0.8, 0]], atol=1e-9)
