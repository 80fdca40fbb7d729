"""What a header says of the acquisition is the same in DICOM and in what dcm2niix makes of it."""

import json
import subprocess
from dataclasses import asdict

import dcm2niix
import nibabel as nib
import numpy as np
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.volume.header import Header
from Testing.io.samples import AXIAL, MR, dicom_slice, save_series

SAGITTAL = (0, 1, 0, 0, 0, -1)


def header_of(path, **options):
    return io.open_source(path, **options).frames[0].header


def nifti(path, spacing=(1, 1, 4), slice_dimension=None, **sidecar):
    image = nib.Nifti1Image(np.zeros((16, 12, 6), np.float32), np.diag([*spacing, 1.0]))
    image.header.set_dim_info(slice=slice_dimension)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    if sidecar:
        path.with_suffix(".json").write_text(json.dumps(sidecar))
    return path


def in_patient(source):
    """The slice axis and the band, along left, posterior and superior."""
    header, towards = source.frames[0].header, np.abs(source.grid.index_to_lps[:3, :3]).argmax(axis=0)
    return towards[header.slice_axis], tuple(np.array(header.sampled_band)[np.argsort(towards)])


@pytest.mark.parametrize(
    ("orientation", "shape", "stated", "expected"),
    [
        (AXIAL, (48, 64), {"Manufacturer": "SIEMENS", "MRAcquisitionType": "2D"}, (2, (0.5, 0.375, 1))),
        (AXIAL, (64, 64), {"Manufacturer": "Philips", "MRAcquisitionType": "2D"}, (2, (0.5, 0.375, 1))),
        (AXIAL, (64, 64), {"Manufacturer": "GE MEDICAL SYSTEMS", "MRAcquisitionType": "3D"}, (2, (0.5, 0.2812, 0.5))),
        (SAGITTAL, (48, 64), {"Manufacturer": "SIEMENS", "MRAcquisitionType": "3D"}, (0, (0.5, 0.5, 0.375))),
    ],
)
def test_dicom_and_its_conversion_state_the_same_band(tmp_path, orientation, shape, stated, expected):
    stated = MR | stated | {"SliceThickness": 1.6, "ImageType": ["ORIGINAL", "PRIMARY", "M"], "ScanningSequence": "GR"}
    stated |= {"AcquisitionMatrix": [32, 0, 0, 18], "MRAcquisitionFrequencyEncodingSteps": 32}
    stated |= {"InPlanePhaseEncodingDirection": "COL", "PercentPhaseFieldOfView": 75, "EchoTime": 5}
    step = 0.8 * np.cross(orientation[:3], orientation[3:])
    pixels = np.ones(shape, np.int16)
    series = [dicom_slice(pixels, k * step, orientation, InstanceNumber=k + 1, **stated) for k in range(6)]
    folder = save_series(tmp_path / "dicom", series)
    subprocess.run([dcm2niix.bin, "-f", "scan", "-o", tmp_path, folder], check=True, capture_output=True)
    for source in map(io.open_source, (folder, tmp_path / "scan.nii")):
        assert in_patient(source) == expected
        assert source.frames[0].header.thickness == pytest.approx(1.6)
        assert (source.frames[0].header.sequence, source.frames[0].header.echo_time) == ("GR", 5)


def test_a_cropped_file_does_not_claim_its_sidecars_band(tmp_path):
    stated = {"AcquisitionMatrixPE": 6, "PhaseEncodingDirection": "j-", "Interpolation2D": 1}
    assert header_of(nifti(tmp_path / "a.nii", ReconMatrixPE=12, **stated)).sampled_band == (0, 0.5, 0.5)
    assert header_of(nifti(tmp_path / "b.nii", ReconMatrixPE=24, **stated)).sampled_band is None


@pytest.mark.parametrize(
    ("spacing", "slice_dimension", "sidecar", "expected"),
    [
        ((0.7, 0.7, 0.5), None, {"SliceThickness": 1}, 0),
        ((4, 1, 1), None, {"SliceThickness": 4}, 2),
        ((4, 1, 1), 2, {"SliceThickness": 4}, 2),
        ((1, 1, 1), 1, {"SliceThickness": 1}, 1),
        ((2.4, 1, 1.5), None, {"SliceThickness": 2.4}, 2),
        ((4, 4, 2), None, {"SliceThickness": 4}, 0),
        ((1, 1, 1), 0, {}, 2),
        ((1, 1, 1), None, {"SliceEncodingDirection": "j-"}, 1),
        ((1, 1, 4), None, {}, None),
    ],
)
def test_the_slice_axis_of_a_nifti_file(tmp_path, spacing, slice_dimension, sidecar, expected):
    assert header_of(nifti(tmp_path / "a.nii", spacing, slice_dimension, **sidecar)).slice_axis == expected


def test_nrrd_states_a_thickness(tmp_path):
    lines = (
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nspacings: 1 1 1\nthicknesses: NaN 2.5 NaN\nencoding: raw"
    )
    (tmp_path / "a.nrrd").write_bytes(f"{lines}\n\n12345678".encode())
    header = header_of(tmp_path / "a.nrrd")
    assert (header.slice_axis, header.thickness) == (1, 2.5)


@pytest.mark.parametrize(
    ("kinds", "derivation", "is_phase"),
    [
        (r"ORIGINAL\PRIMARY\M\ND\NORM", "", False),
        (r"DERIVED\PRIMARY\MPR\ND", "reformat", False),
        (r"DERIVED\SECONDARY\REFORMATTED\AVERAGE", "reformat", False),
        (r"DERIVED\SECONDARY\REFORMATTED\MIN IP", "projection", False),
        (r"DERIVED\SECONDARY\PROJECTION IMAGE\CSA MIP\\CSAPARALLEL\M", "projection", False),
        (r"ORIGINAL\PRIMARY\P\ND", "", True),
        (r"ORIGINAL\PRIMARY\PHASE MAP\P\FFE", "", True),
        (r"ORIGINAL\PRIMARY\PHASE CONTRAST M\M\PCA", "", False),
        (r"DERIVED\PRIMARY\DIXON\IN\PHASE", "", False),
        (r"DERIVED\PRIMARY\DIXON\OUT_PHASE\PHASE", "", False),
    ],
)
def test_the_type_of_image(kinds, derivation, is_phase):
    for value in (kinds, kinds.split("\\")):
        header = Header.from_fields("header", {"ImageType": value, "MRAcquisitionType": "2D"}.get)
        assert (header.derivation, header.is_phase) == (derivation, is_phase)
        assert (header.sampled_band is None) == bool(derivation)
        assert Header(**json.loads(json.dumps(asdict(header)))) == header


def test_only_a_bids_name_states_phase_or_modality(tmp_path):
    assert header_of(nifti(tmp_path / "sub-01_part-phase_T2starw.nii")).is_phase
    assert header_of(nifti(tmp_path / "sub-01_phasediff.nii")).is_phase
    assert header_of(nifti(tmp_path / "angle.nii", Units="rad")).is_phase
    assert not header_of(nifti(tmp_path / "liver_arterial_phase.nii")).is_phase
    assert header_of(nifti(tmp_path / "sub-01_pet.nii")).modality == "PT"


def test_sidecars_are_inherited_and_the_nearest_wins(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / "T2w.json").write_text('{"MRAcquisitionType": "2D", "SliceThickness": 3}')
    (tmp_path / "T1w.json").write_text('{"MRAcquisitionType": "3D"}')
    header = header_of(nifti(tmp_path / "sub-01/anat/sub-01_T2w.nii", SliceThickness=2))
    assert (header.modality, header.acquisition_type, header.thickness) == ("MR", "2D", 2)
