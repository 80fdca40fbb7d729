"""Written series against the standard, as David Clunie's dciodvfy (dicom3tools) checks it."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from SuperResolutionLib import io
from Testing.io.samples import MR, axial_series, doubled, random_volume, tilted_sphere_series, written_images

VOXELS = random_volume((3, 8, 10), "uint16").voxels // 16
PET = {
    "Modality": "PT",
    "SOPClassUID": uid.PositronEmissionTomographyImageStorage,
    **{"SeriesDate": "20240101", "SeriesTime": "101500", "Units": "BQML", "CountsSource": "EMISSION"},
    **{"SeriesType": ["STATIC", "IMAGE"], "DecayCorrection": "NONE", "FrameReferenceTime": 0, "RescaleSlope": 0.37},
}
needs_validator = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")


def errors_in(source, folder, **options):
    images = written_images(source, folder, **options)
    reports = [subprocess.run(["dciodvfy", images[n].filename], capture_output=True, text=True) for n in (0, -1)]
    assert all("Image\n" in report.stderr for report in reports)  # it names the class that it checked against
    return sorted({line for report in reports for line in report.stderr.splitlines() if line.startswith("Error")})


def with_undershoot(source):
    (frame,) = source.in_memory().frames
    return replace(source, frames=(replace(frame, voxels=frame.voxels - np.float32(274.7)),))


@needs_validator
@pytest.mark.parametrize("modality", [None, "CT", "MR"])
@pytest.mark.parametrize(("dtype", "count"), [("int16", 1), ("float32", 1), ("int16", 2)])
def test_series_from_other_formats_are_valid(tmp_path, modality, dtype, count):
    source = io.Source((random_volume(dtype=dtype),) * count, 2.0 if count > 1 else None)
    assert errors_in(source, tmp_path / "out", modality=modality) == []


@needs_validator
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"BodyPartExamined": "HEAD", "Laterality": "", "ContrastBolusRoute": "IV"},
        {"BodyPartExamined": "KNEE"},
        MR,
        {"ScanningSequence": ["SE", "IR"], **MR},
        {"ScanningSequence": "SE", "InversionTime": 0, "TriggerTime": 0, "DiffusionBValue": 0.0, **MR},
        PET,
        {**PET, "SeriesType": ["DYNAMIC", "IMAGE"]},
    ],
    ids=["CT", "head", "knee", "MR", "inversion", "idle attributes", "PET", "dynamic PET"],
)
def test_series_from_dicom_are_valid(tmp_path, attributes):
    source = with_undershoot(io.open_source(axial_series(tmp_path / "in", VOXELS, **attributes)))
    assert errors_in(doubled(source), tmp_path / "out") == []


@needs_validator
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_what_an_anonymiser_broke_is_mended(tmp_path):
    broken = {"PatientAge": "7Y", "StudyDate": "REMOVED", "PatientIdentityRemoved": "YES", "PatientSex": "N/A"}
    broken["DiffusionGradientOrientation"] = [0.0, 0.0, 0.0]
    assert errors_in(io.open_source(axial_series(tmp_path / "in", VOXELS, **broken)), tmp_path / "out") == []


@needs_validator
@pytest.mark.parametrize("name", ["ct_gantrytilt_unequal_dicom.zip", "mr_enhanced_multiframe.dcm", "mr_rle_dicom"])
def test_series_from_real_dicom_are_valid(tmp_path, shared, name):
    source = io.open_source(shared / "volumes/formats" / name)
    corner = replace(source, frames=(source.frames[0].cropped(np.s_[0:2, 0:8, 0:8]),))
    assert errors_in(corner, tmp_path / "out") == []


@pytest.mark.parametrize("undershoots", [False, True])
def test_pet_has_no_intercept_and_keeps_its_values(tmp_path, undershoots):
    source = io.open_source(axial_series(tmp_path / "in", VOXELS + 9000 * (not undershoots), **PET))
    source = with_undershoot(source)
    images = written_images(source, tmp_path / "out")
    assert (images[0].RescaleIntercept, images[0].ImageType, images[0].SeriesTime) == (
        0,
        ["DERIVED", "PRIMARY"],
        "101500",
    )
    assert (source.stacked().min() < 0) == undershoots
    np.testing.assert_allclose([i.pixel_array * float(i.RescaleSlope) for i in images], source.stacked()[0], atol=0.04)


def test_enhanced_mr_keeps_its_parameters(tmp_path, shared):
    source = io.open_source(shared / "volumes/formats/mr_enhanced_multiframe.dcm")
    (image, _) = written_images(
        replace(source, frames=(source.frames[0].cropped(np.s_[0:2, 0:8, 0:8]),)), tmp_path / "a"
    )
    assert (image.RepetitionTime, image.EchoTime, image.FlipAngle) == pytest.approx((6.77, 3.133, 9), abs=0.01)
    assert image.ScanningSequence == "GR" and "WindowWidth" in image


def test_inverted_grey_values_look_the_same_to_itk_before_and_after(tmp_path):
    inverted = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    source = io.open_source(axial_series(tmp_path / "in", VOXELS, **inverted))
    assert "low values white" in source.notes[0]
    written_images(source, tmp_path / "out")
    before, after = (
        sitk.GetArrayFromImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / name))))
        for name in ("in", "out")
    )
    np.testing.assert_array_equal(after, before)


def test_a_series_names_its_maker_and_its_sources(tmp_path):
    source = io.open_source(axial_series(tmp_path / "ct", VOXELS, Manufacturer="Scanner Works"))
    written_images(source, tmp_path / "once")
    for given, folder in ((source, "again"), (io.open_source(tmp_path / "once"), "twice")):
        image = written_images(given, tmp_path / folder)[-1]
        purposes = {
            item.Manufacturer: item.PurposeOfReferenceCodeSequence for item in image.ContributingEquipmentSequence
        }
        assert {maker: codes[0].CodeMeaning for maker, codes in purposes.items()} == {
            "Scanner Works": "Acquisition Equipment",
            "SuperResolution": "Processing Equipment",
        }
        assert image.Manufacturer == "SuperResolution"
        assert image.SourceImageSequence[0].ReferencedSOPInstanceUID == given.dicom_slices[0][-1].header.SOPInstanceUID


def test_the_stated_gantry_tilt_is_that_of_the_written_slices(tmp_path):
    tilted = io.open_source(tilted_sphere_series(tmp_path / "ct"))
    upright = replace(tilted, frames=(random_volume(turned=False),))
    assert written_images(tilted, tmp_path / "tilted")[0].GantryDetectorTilt == 20
    assert written_images(upright, tmp_path / "upright")[0].GantryDetectorTilt == 0
