"""Folders as a PACS or a CD gives them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from Testing.io.samples import MR, axial_series, dicom_slice, random_volume, save_series

VOXELS = random_volume((4, 8, 10), "uint16").voxels // 16


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def add(folder, number, description, voxels=VOXELS, prefix="", **stated):
    stated = MR | {"SeriesDescription": description} | stated
    return axial_series(Path(folder), voxels, prefix=f"{prefix}S{number}_", series=number, **stated)


def add_cine(folder_of, heights=(0, 8, 16, 8)):
    """The last series repeats a slice. A pixel holds 100 times its series' number, plus its frame's."""
    for number, height in enumerate(heights, 1):
        stated = MR | {"SeriesDescription": f"cine_sa_b{number}", "SliceThickness": 8, "series": number}
        planes = (np.full((8, 10), 100 * number + frame, np.uint16) for frame in range(3))
        images = [dicom_slice(plane, (0, 0, height), TriggerTime=40 * n, **stated) for n, plane in enumerate(planes)]
        save_series(Path(folder_of(number)), images, f"S{number}_")


def each(*more, path="dump"):
    """The exit code, and each scan's status or the reason for leaving it alone."""
    code = main(["run", "--each", path, "-o", "out", "--method", "edge", "-q", *more])
    with Path("out/superres.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return code, {name: cause if status == "left alone" else status for name, status, _, cause in rows}


def test_each_series_is_a_scan_and_the_rest_is_listed():
    add("dump/p1", 1, "3-plane", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    add("dump/p1", 2, "AAHead_Scout")
    add("dump/p1", 301, "T2 TSE / ax.")
    add("dump/p1", 401, "../Flair", VOXELS + 1000)
    add("dump/p1", 501, "MPRAGE", gap=1.0)
    add("dump/p1", 502, "TOF", ImageType=["DERIVED", "SECONDARY", "MIP"])
    add("dump/p1", 601, "Screen save", VOXELS[:1])
    add("dump/p2/se1", 3, "T2")
    add("dump/p2/se9", 99, "Dose report", VOXELS[:1], Modality="SR")
    listed = {"p1/1_3-plane": "a localiser", "p1/2_AAHead_Scout": "a localiser", "p1/501_MPRAGE": "already fine"}
    listed |= {"p1/502_TOF": "a projection", "p1/601_Screen_save": "single images", "p2/se9": "not an image"}
    assert each() == (0, listed | dict.fromkeys(["p1/301_T2_TSE_ax", "p1/401_Flair", "p2/se1"], "done"))
    means = [io.read_volume(f"out/p1/{name}.nii.gz").voxels.mean() for name in ("301_T2_TSE_ax", "401_Flair")]
    assert means[1] - means[0] == pytest.approx(1000, rel=0.05)

    statuses = each("--include", "*FLAIR", "--include", "mprage", "--all")[1]
    assert [statuses[f"p1/{name}"] for name in ("301_T2_TSE_ax", "401_Flair", "501_MPRAGE")] == [
        "done",
        "skipped",
        "done",
    ]


def test_finished_series_keep_their_names_when_others_arrive_and_are_never_confused():
    add("dump", 3, "T2")
    add("dump", 4, "T1")
    assert each() == (0, {"dump/3_T2": "done", "dump/4_T1": "done"})
    add("dump", 3, "T2", prefix="again", SeriesInstanceUID="1.2.9")
    add("dump", 3, "T2", prefix="later", SeriesInstanceUID="1.2.10", StudyInstanceUID="1.2.11")
    code, statuses = each()
    assert (code, sorted(statuses.values())) == (0, ["done", "done", "skipped", "skipped"])
    assert len(io.find_volumes("out")) == 4

    dataset = pydicom.dcmread(file := "dump/S4_0")
    dataset.ImageComments = "mended"
    dataset.save_as(file)
    assert sorted(each()[1].values()) == ["failed", "skipped", "skipped", "skipped"]
    assert each("--overwrite")[0] == 0 and len(io.find_volumes("out")) == 4


def test_a_series_that_goes_on_in_another_folder_is_whole_and_a_copy_is_its_own_scan():
    images = [dicom_slice(plane, (0, 0, 2 * k), InstanceNumber=k + 1) for k, plane in enumerate(VOXELS)]
    save_series(Path("dump/cd/DICOM"), images[:2])
    save_series(Path("dump/cd/DICOM/00000001"), images[2:])
    images = [dicom_slice(plane, (0, 0, 2 * k), InstanceNumber=k + 1, series=2) for k, plane in enumerate(VOXELS)]
    for copy in "ab":
        save_series(Path("dump", copy), images)
    assert each() == (0, dict.fromkeys(["a", "b", "cd/DICOM/1_CT"], "done"))
    assert {io.open_source(path).stacked().shape for path in io.find_volumes("out")} == {(1, 8, 8, 10)}


def test_an_archive_is_searched_like_a_folder():
    add("cd/a", 3, "T2")
    add("cd/b", 4, "T1")
    shutil.make_archive("dump/p1", "zip", "cd")
    assert each() == (0, {"p1/3_T2": "done", "p1/4_T1": "done"})
    assert each() == (0, {"p1/3_T2": "skipped", "p1/4_T1": "skipped"})


@pytest.mark.parametrize("folder_of", [lambda number: "dump/p1", lambda number: f"dump/p1/se{number}"])
def test_a_cine_with_one_series_a_slice_is_one_4d_scan(folder_of):
    add_cine(folder_of)
    source = io.open_source("dump/p1")
    assert source.stacked()[:, :, 0, 0].tolist() == [[100 + n, 400 + n, 300 + n] for n in range(3)]
    assert source.frame_step == pytest.approx(0.04)
    code, statuses = each("--spacing", "1,1,4")
    assert (code, sorted(statuses.values())) == (0, ["a single slice", "done"])
    (result,) = io.find_volumes("out")
    assert io.open_source(result).stacked().shape == (3, 6, 8, 10)


def test_one_view_acquired_twice_is_no_volume(capsys):
    add_cine(lambda number: "cine", heights=(0, 5))
    assert main(["run", "cine", "-o", "out.nii"]) == 1
    assert "one plane" in capsys.readouterr().err


def test_wildcards_and_quotes_that_the_shell_left():
    for name in ("a.nii", "b.nii", "[c].nrrd", "c.nrrd"):
        io.write_volume(random_volume(), name)
    assert each("[c].nrrd", "--include", "'*'", path="*.nii") == (0, dict.fromkeys(["a", "b", "[c]"], "done"))
