"""A PET gives the same standardised uptake value in every format."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pydicom
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from Testing.io.samples import axial_series, random_volume, written_images
from Testing.io.test_dicom_conformance import PET, errors_in, needs_validator

VOXELS = random_volume((4, 8, 10), "uint16").voxels // 16
HALF_LIFE = 6586.2
SUV_PER_BECQUEREL = 70_000 / (350e6 * 2 ** (-3600 / HALF_LIFE))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pet_series(injected="233000", **stated):
    drug = pydicom.Dataset()
    drug.update({"RadiopharmaceuticalStartTime": injected, "RadionuclideTotalDose": 350e6})
    drug.RadionuclideHalfLife = HALF_LIFE
    times = {"SeriesTime": "003000", "AcquisitionDate": "20240101", "AcquisitionTime": "003100"}
    stated = PET | times | {"DecayCorrection": "START", "PatientWeight": 70, "ActualFrameDuration": 60000} | stated
    return axial_series(Path("pet"), VOXELS, RadiopharmaceuticalInformationSequence=[drug], **stated)


def enlarged(scan, output):
    assert main(["run", str(scan), "-o", output, "--method", "edge", "--spacing", "1", "-q"]) == 0
    return output


def suv_factor_of_dicom(folder):
    """By QIBA's recipe."""
    header = pydicom.dcmread(next(Path(folder).iterdir()))
    (drug,) = header.RadiopharmaceuticalInformationSequence
    assert (header.Units, header.DecayCorrection) == ("BQML", "START")
    scanned, injected = (
        datetime.strptime(t[:6], "%H%M%S") for t in (header.SeriesTime, drug.RadiopharmaceuticalStartTime)
    )
    left = 2 ** (-(scanned - injected).seconds / drug.RadionuclideHalfLife)
    return 1000 * header.PatientWeight / (drug.RadionuclideTotalDose * left)


def suv_factor_of_sidecar(name):
    fields = json.loads(Path(name).read_text())
    assert (fields["Units"], fields["InjectedRadioactivityUnits"]) == ("Bq/mL", "MBq")
    left = 2 ** ((fields["InjectionStart"] - fields["ImageDecayCorrectionTime"]) / fields["RadionuclideHalfLife"])
    return 1000 * fields["BodyWeight"] / (1e6 * fields["InjectedRadioactivity"] * left)


def test_suv_survives_a_chain_of_formats_across_midnight():
    enlarged(enlarged(enlarged(pet_series(), "a.nii"), "b.nrrd"), "c/")
    factors = [suv_factor_of_sidecar("a.json"), suv_factor_of_sidecar("b.json"), suv_factor_of_dicom("c")]
    assert factors == pytest.approx([SUV_PER_BECQUEREL] * 3, rel=1e-6)
    assert "2024" not in json.dumps({**json.loads(Path("a.json").read_text()), "SuperResolution": None})


def test_a_series_time_that_processing_overwrote_is_not_the_decay_reference():
    enlarged(pet_series(SeriesTime="090000", AcquisitionTime="003000"), "a.nii")
    assert suv_factor_of_sidecar("a.json") == pytest.approx(SUV_PER_BECQUEREL)


@pytest.mark.parametrize("has_creator", [True, False])
def test_philips_counts_keep_their_factor(has_creator):
    for file in pet_series(Units="CNTS", Manufacturer="Philips").iterdir():
        dataset = pydicom.dcmread(file)
        if has_creator:
            dataset.add_new(0x70530010, "LO", "Philips PET Private Group")
        dataset.add_new(0x70531000, "DS", "0.0005")
        dataset.add_new(0x70531003, "ST", "Canary")
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        dataset.save_as(file)
    for folder in (enlarged("pet", "direct/"), enlarged(enlarged("pet", "a.nii"), "by-nifti/")):
        header = pydicom.dcmread(next(Path(folder).iterdir()))
        assert (header.Manufacturer, header.Units, header[0x70531000].value) == ("Philips", "CNTS", 0.0005)
        assert 0x70531003 not in header


def bids_pet():
    volume = random_volume(dtype="uint8")
    io.write_source(io.Source((volume, volume), frame_step=60.0), "sub-01_pet.nii")
    fields = {"Units": "kBq/mL", "BodyWeight": 70, "InjectedRadioactivity": 350, "InjectedRadioactivityUnits": "MBq"}
    fields |= {"TracerRadionuclide": "18F", "TimeZero": "10:00:00", "InjectionStart": -3600}
    fields |= {"ImageDecayCorrected": True, "ImageDecayCorrectionTime": 0, "PatientPosition": "HFS"}
    Path("sub-01_pet.json").write_text(json.dumps(fields | {"FrameTimesStart": [0, 60], "FrameDuration": [60, 120]}))
    return io.open_source("sub-01_pet.nii")


def test_a_bids_pet_becomes_a_dicom_pet_in_becquerels():
    images = written_images(source := bids_pet(), Path("out"))
    assert suv_factor_of_dicom("out") == pytest.approx(SUV_PER_BECQUEREL)
    assert (images[-1].AcquisitionTime[:6], images[-1].ActualFrameDuration) == ("100100", 120000)
    np.testing.assert_allclose(io.open_source("out").stacked(), 1000.0 * source.stacked(), atol=3)


@needs_validator
def test_it_is_valid():
    assert errors_in(bids_pet(), Path("out")) == []
