"""What release 0.1.0 left on disk opens here. make_release_0_1_0.py made the archive with that release's code."""

import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import zarr

from SuperResolutionLib import io
from SuperResolutionLib.cli import fingerprint
from SuperResolutionLib.cli.main import main

FIXED = "--weights fixed.safetensors --scale 2"
INPUTS_MADE = 1_700_000_000
MARK = -12345


@pytest.fixture(params=["reinstalled since", "installed before"])
def superres(request, tmp_path, monkeypatch, capsys):
    """Runs a command among the stored files, and gives its exit code and all that it said."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).with_name("release_0_1_0.tar.gz")) as archive:
        archive.extraction_filter = lambda member, path: member
        archive.extractall()
    installed = max(file.stat().st_mtime for file in fingerprint._SHIPPED_WEIGHTS.iterdir())
    written = max(installed, INPUTS_MADE) + 60 if request.param == "installed before" else INPUTS_MADE + 60
    for record in (*tmp_path.glob("*/.superres/*"), *tmp_path.glob("*/job.json")):
        os.utime(record, (written, written))
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def summary(outcome):
    return next(line for line in outcome[1].splitlines() if line.startswith("1 "))


@pytest.mark.parametrize(("folder", "options"), [("built-in", ""), ("fixed", FIXED)])
def test_a_finished_cohort_stays_finished_until_something_changes(superres, folder, options):
    line, before = f"run --each study -o {folder} {options}", Path(folder, "scan.nii.gz").read_bytes()
    assert summary(superres(line)) == "1 skipped"
    assert summary(superres(f"{line} --scale 3")) == "1 failed"
    os.utime("study/scan.nrrd", (4e9, 4e9))
    assert summary(superres(line)) == "1 failed"
    assert Path(folder, "scan.nii.gz").read_bytes() == before
    assert (summary(superres(f"{line} --overwrite")), summary(superres(line))) == ("1 done", "1 skipped")


@pytest.mark.parametrize("superres", ["reinstalled since"], indirect=True)
def test_options_that_can_no_longer_be_compared_count_as_the_same(superres):
    code, said = superres("run --each study -o box --profile box")
    assert (code, "1 skipped" in said, "by version 0.1.0" in said) == (0, True, True)


@pytest.mark.parametrize("superres", ["installed before"], indirect=True)
@pytest.mark.parametrize(("folder", "options"), [("built-in", ""), ("fixed", FIXED)])
def test_options_that_can_be_compared_are(superres, folder, options):
    assert summary(superres(f"run --each study -o {folder} {options} --profile box")) == "1 failed"


@pytest.mark.parametrize(("name", "options", "is_kept"), [("built-in", "--scale 2", False), ("fixed", FIXED, True)])
def test_an_unfinished_run_goes_on_but_keeps_only_blocks_of_the_same_algorithm(superres, name, options, is_kept):
    zarr.open_array(f"{name}.ome.zarr.unfinished/image/0")[0, 0, 0] = MARK
    line = f"run study/scan.nrrd --block-size 32 {options} -o"
    code, said = superres(f"{line} {name}.ome.zarr --scale 2.5")
    assert (code, "unfinished run with another input or other options" in said) == (1, True)
    code, said = superres(f"{line} {name}.ome.zarr")
    assert (code, "Resumed" in said) == (0, is_kept)

    assert superres(f"{line} fresh.ome.zarr")[0] == 0
    voxels, fresh = (io.read_volume(f"{one}.ome.zarr").voxels for one in (name, "fresh"))
    assert (voxels[0, 0, 0] == MARK) == is_kept
    np.testing.assert_allclose(voxels.ravel()[1:], fresh.ravel()[1:], atol=2)  # processors round differently


@pytest.mark.parametrize("superres", ["reinstalled since"], indirect=True)
def test_a_training_run_resumes_with_its_pairs_and_not_without(superres):
    cached = {path: path.stat().st_mtime_ns for path in Path("run/cache").glob("*.npy")}
    code, said = superres("train fine -o run --resume --steps 2")
    assert (code, "--coarse" in said) == (1, True)
    code, said = superres("train fine --coarse coarse -o run --resume --steps 2")
    assert (code, "Resuming after step 1" in said) == (0, True)
    assert {path: path.stat().st_mtime_ns for path in cached} == cached
