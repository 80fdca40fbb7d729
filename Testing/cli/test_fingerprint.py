"""Skipping and resuming notice every change that matters, and no other."""

import argparse
import dataclasses
import os
from pathlib import Path, PureWindowsPath
from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from SuperResolutionLib import io
from SuperResolutionLib.cli import cohort, cohort_scans, run
from SuperResolutionLib.cli import fingerprint as fingerprints
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.io.images import to_image
from SuperResolutionLib.io.zarr.workspace import Workspace
from SuperResolutionLib.request import Request
from SuperResolutionLib.runtime.records import Record
from Testing.io.samples import axial_series, random_volume

VOLUME = random_volume(dtype="uint16")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_volume(VOLUME, "a.nii")


def job(source="a.nii", line="", kind=Request, **more):
    run.add_arguments(parser := argparse.ArgumentParser())
    arguments = parser.parse_args(["any", "-o", "out", *line.split()], argparse.Namespace(**more))
    names = {field.name for field in dataclasses.fields(kind)} - {"region"}
    return fingerprints.fingerprint(source, arguments, kind(**{n: v for n, v in vars(arguments).items() if n in names}))


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("b.nhdr", "b.raw"),
        ("b.mhd", "b.raw"),
        ("b.hdr", "b.img"),
        ("b.img", "b.hdr"),
        ("a.nii", "a.json"),
        ("export", "export/1/IM3"),
        ("export/1/IM0", "export/1/IM3"),
        ("export/DICOMDIR", "export/1/IM3"),
        ("b.zarr", "b.zarr/0/c/0/0/0"),
    ],
)
def test_every_file_behind_an_input_counts(source, part):
    for name in ("b.nhdr", "b.mhd"):
        sitk.WriteImage(to_image(io.Source((VOLUME,))), name)
    nib.Nifti1Pair(VOLUME.voxels, np.eye(4)).to_filename("b.hdr")
    io.write_volume(VOLUME, "b.zarr")
    axial_series(Path("export/1"), VOLUME.voxels)
    for name in ("a.json", "export/README.txt", "export/DICOMDIR"):
        Path(name).write_text("{}")
    before = job(source)
    io.write_volume(VOLUME, "export/1/result.nii")
    assert job(source) == before
    os.utime(part, (1, 1))
    assert job(source) != before


def test_each_option_that_shapes_the_result_counts_and_the_others_do_not():
    shaping = "--scale 2,--spacing 1,--profile box,--thickness 2,--exact,--method inr,--input-spacing 1,--series 2"
    lines = [
        "",
        *shaping.split(","),
        "--channel 0",
        "--straighten",
        "--modality CT",
        "--region 0:2,:,:",
        "--mask a.nii",
    ]
    assert len({job(line=line) for line in lines}) == len(lines)
    assert job(line="--device cpu --workers 2 --overwrite -q --each --format nii") == job()


def test_a_record_from_before_tables_counted_holds_until_one_changes():
    record = Record(str(job()), "any", written_ns=2 * 10**9)
    Path("a.bval").write_text("0")
    os.utime("a.bval", (1, 1))
    assert job() != record.job and job().is_in(record)
    os.utime("a.bval", (3, 3))
    assert not job().is_in(record)


def test_every_input_of_a_merge_counts():
    io.write_volume(VOLUME, "b.nii")
    before = job(["a.nii", "b.nii"])
    os.utime("b.nii", (1, 1))
    assert job(["a.nii", "b.nii"]) not in (before, job(["a.nii"]))


def test_a_later_releases_options_count_only_when_they_are_used(monkeypatch):
    later = dataclasses.make_dataclass("Later", [("passes", int, 3)], bases=(Request,), frozen=True)
    before = job()
    monkeypatch.setattr(fingerprints, "__version__", "99.0")
    assert job(kind=later, passes=3, novelty=None) == before
    assert before not in (job(kind=later, passes=0), job(novelty="yes"))


def test_blocks_of_another_release_are_never_kept(monkeypatch):
    def begun(fingerprint, grid=VOLUME.grid):
        with Workspace(Path("out.zarr"), fingerprint, 32, overwrite=False) as workspace:
            workspace.open(grid, VOLUME)
            share = workspace.unwritten_share(grid)
            workspace.blocks(0)[0].marker.touch()
            return share, len(workspace.notes)

    assert [begun(job()), begun(job())] == [(1, 0), (0, 0)]
    monkeypatch.setattr(fingerprints, "__version__", "99.0")
    assert [begun(job()), begun(job())] == [(1, 1), (0, 0)]
    with pytest.raises(SuperResolutionError, match="unfinished run"):
        begun(job(), VOLUME.grid.moved(np.diag([1e-3, 1e-3, 1e-3, 1])))


def test_a_cohort_killed_before_its_record_does_not_vouch_for_the_wrong_output(monkeypatch, capsys):
    line = ["run", "--each", "a.nii", "-o", "out", "--scale", "1.1"]
    assert main(line) == 0
    with monkeypatch.context() as patch:
        patch.setattr(cohort, "write_record", Mock(side_effect=KeyboardInterrupt))
        assert main([*line, "--profile", "box", "--overwrite"]) == 130
    assert main(line) == 1
    assert "other options" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("other", "name"),
    [("C:/study/b", "a/x.nii"), ("D:/study", "C/study/a/x.nii"), ("//host/scans/b", "C/study/a/x.nii")],
)
def test_cohort_names_on_windows_drives(other, name):
    folders = [PureWindowsPath("C:/study/a"), PureWindowsPath(other)]
    assert cohort_scans.below_common_folder(folders[0] / "x.nii", folders) == PureWindowsPath(name)
    assert not cohort_scans.below_common_folder(folders[1] / "y.nii", folders).anchor
