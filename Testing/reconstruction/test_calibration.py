"""What is assumed of one scan."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.physics import separable
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.volume import Volume


def blank(spacing, **header):
    return Volume(np.zeros((4, 4, 4)), Grid.axis_aligned((4, 4, 4), spacing), header=Header("BIDS sidecar", **header))


@pytest.mark.parametrize(
    ("spacing", "header", "across", "within", "source"),
    [
        ((5, 1, 1), {"modality": "CT"}, "between", "Gaussian profile", "header"),
        (1, {"modality": "CT"}, "Gaussian profile", "Gaussian profile", "header"),
        ((1, 5, 1), {"modality": "MR", "acquisition_type": "2D"}, "between", "k-space", "header"),
        ((2, 1, 1), {"modality": "MR", "acquisition_type": "3D"}, "k-space", "k-space", "header"),
        ((4, 1, 1), {}, "between", "mild", "default"),
        ((2, 1, 1), {"modality": "MR"}, "mild", "mild", "default"),
        (1, {}, "mild", "mild", "default"),
    ],
)
def test_the_profile_follows_from_the_header(spacing, header, across, within, source):
    scan, reason, _ = describe(blank(spacing, **header))
    assert across in scan.slice_profile.shape_name and within in scan.acquisition.profiles[2].shape_name
    assert scan.profile_source == source and ("BIDS sidecar" in reason) == (source == "header")


def test_the_users_thickness_outranks_the_headers():
    volume = blank((1, 5, 1), thickness=4)
    assert [profile.relative_thickness for profile in describe(volume)[0].acquisition.profiles] == [1, 0.8, 1]
    assert [profile.relative_thickness for profile in describe(volume, "box", 6)[0].acquisition.profiles] == [1, 1.2, 1]


@pytest.mark.parametrize(("thickness", "fill"), [(40, 1), (0.01, 1), (8, 2), (0.4, 0.1)])
def test_an_implausible_thickness_is_named_and_not_believed(thickness, fill):
    scan, _, notes = describe(blank((4, 1, 1), thickness=thickness))
    assert scan.slice_profile.relative_thickness == pytest.approx(fill)
    assert len(notes) == (fill == 1) and all("not plausible" in note for note in notes)


def test_a_run_says_what_it_took_from_a_sidecar(scanner, tmp_path, capsys):
    io.write_volume(scanner.scan("a"), tmp_path / "t2.nii.gz")
    fields = {"Modality": "MR", "MRAcquisitionType": "2D", "SliceThickness": 3.2}
    (tmp_path / "t2.json").write_text(json.dumps(fields), "utf-8-sig")
    assert main(["run", str(tmp_path / "t2.nii.gz"), "-o", str(tmp_path / "out.nrrd")]) == 0
    said = capsys.readouterr().out
    assert "the BIDS sidecar says 2D MRI" in said and "3.2 mm thick, as stated" in said


@pytest.mark.parametrize(("profile", "gaussian"), [("box", 0), ("gaussian", 0.55)])
def test_steep_steps_rule_out_a_profile_with_tails(profile, gaussian):
    radius = np.linalg.norm(np.mgrid[-60:60, -60:60, -60:60], axis=0)
    fine = Grid.axis_aligned(radius.shape)
    grid = fine.with_spacing((5, 1, 1))
    scan = Acquisition.named(grid, profile).forward((52 - radius).clip(0, 1), fine)
    assert describe(Volume(scan, grid))[0].slice_profile.gaussian == pytest.approx(gaussian)


@pytest.mark.parametrize("tilt", [0, 20])
def test_uneven_slices_give_more_than_their_interpolation(scanner, tilt):
    volume = scanner.uneven_scan(tilt)
    evened = replace(volume, voxels=volume.voxels[:, :, :])
    as_acquired, interpolated = (
        pipeline.enlarge([each], Request(spacing=1, keep_tilt=True)) for each in (volume, evened)
    )
    assert scanner.gain(as_acquired.volume, evened) > scanner.gain(interpolated.volume, evened) + 0.5
    assert " to " in as_acquired.scans[0].profile
    assert np.allclose(as_acquired.difference.grid.index_to_lps, volume.grid.index_to_lps)


def test_where_two_blocks_of_the_real_ct_meet_no_dark_specks_form(shared, monkeypatch):
    """Slices 13 and 14 are a millimetre apart, and differ a little at the skull."""
    volume = io.open_source(shared / "volumes/formats/ct_gantrytilt_unequal_dicom.zip").frames[0].in_memory()
    request = Request(region=volume.grid.to_lps([(13.3, 240, 96), (15, 271, 415)]), keep_tilt=True)
    tissue = (ndimage.minimum_filter(volume.acquired[14:16], (1, 3, 3)) > 15).all(axis=0)[240:272, 96:416]

    def brain():
        return pipeline.enlarge([volume], request).volume.voxels[:, tissue]

    result = brain()
    monkeypatch.setattr(separable, "_CROWDED_ERROR", 0)
    assert result.min() > -10 and np.count_nonzero(result < 15) < 0.7 * np.count_nonzero(brain() < 15)


def test_the_real_tilted_ct_gains_no_dark_band_under_its_skull(shared):
    volume = io.open_source(shared / "volumes/formats/ct_gantrytilt_unequal_dicom.zip").frames[0].in_memory()
    region = volume.grid.to_lps([(26, 250, 190), (33, 262, 320)])
    result = pipeline.enlarge([volume], Request(region=region))
    assert "box profile" in result.scans[0].profile and any("shifted sideways" in note for note in result.notes)
    # Each column runs from the brain up to the bone.
    voxels = result.volume.voxels
    under_bone = (np.cumsum(voxels > 200, axis=0) == 0) & (voxels > 200).any(axis=0)
    assert under_bone.sum() > 10_000 and np.mean(voxels[under_bone] < 10) < 0.002
