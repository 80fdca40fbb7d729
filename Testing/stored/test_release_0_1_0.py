"""What release 0.1.0 left on disk opens here. make_release_0_1_0.py made the archive with that release's code."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr

from SuperResolutionLib import io
from SuperResolutionLib.cli import fingerprint
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.io.zarr.ome import create_pyramid, open_level
from SuperResolutionLib.io.zarr.workspace import Workspace
from SuperResolutionLib.runtime.records import Fingerprint

FIXED = "--weights fixed.safetensors --scale 2"
INPUTS_MADE = 1_700_000_000
MARK = 12345


@pytest.fixture(params=["reinstalled since", "installed before"])
def superres(request, tmp_path, unpack, capsys):
    """Runs a command among the stored files, and gives its exit code and all that it said."""
    unpack("release_0_1_0")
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
    zarr.open_array(f"{name}.ome.zarr.unfinished/image/0")[0, 0, :2] = (
        MARK,
        -7,
    )  # this release would give no negative value
    line = f"run study/scan.nrrd --block-size 32 {options} -o"
    code, said = superres(f"{line} {name}.ome.zarr --scale 2.5")
    assert (code, "unfinished run with another input or other options" in said) == (1, True)
    code, said = superres(f"{line} {name}.ome.zarr")
    assert (code, "Resumed" in said, "computed again" in said) == (0, is_kept, not is_kept)

    assert superres(f"{line} fresh.ome.zarr")[0] == 0
    voxels, fresh = (io.read_volume(f"{one}.ome.zarr").voxels for one in (name, "fresh"))
    assert (voxels[0, 0, 0] == MARK) == is_kept
    assert voxels[0, 0, 1] == (0 if is_kept else fresh[0, 0, 1])
    np.testing.assert_allclose(voxels.ravel()[2:], fresh.ravel()[2:], atol=2)  # processors round differently


@pytest.mark.parametrize("superres", ["reinstalled since"], indirect=True)
@pytest.mark.parametrize(("value", "kept"), [(-1000, -7), (np.nan, 0)], ids=["negative", "missing"])
def test_old_blocks_keep_a_cts_negative_values_and_are_dropped_if_they_hide_missing_ones(superres, value, kept):
    image, source = Path("fixed.ome.zarr.unfinished/image"), io.read_volume("study/scan.nrrd")
    grid = source.grid.with_spacing(source.grid.spacing / 2)
    source = replace(source, voxels=source.voxels.astype(np.float32))
    source.voxels[3, 4, 5] = value
    shutil.rmtree(image)
    create_pyramid(image, grid, np.float32, 32)
    open_level(image, 0)[0, 0, 0] = -7
    job = Fingerprint("any")
    job.weights, job.is_in_format_1 = "fixed.safetensors", lambda record: True
    with Workspace(Path("fixed.ome.zarr"), job, 32, overwrite=False) as workspace:
        workspace.open(grid, source)
    assert (open_level(image, 0)[0, 0, 0], workspace.has_results) == (kept, bool(kept))


@pytest.mark.parametrize("superres", ["reinstalled since"], indirect=True)
def test_a_training_run_resumes_with_its_pairs_and_not_without(superres):
    cached = {path: path.stat().st_mtime_ns for path in Path("run/cache").glob("*.npy")}
    code, said = superres("train fine -o run --resume --steps 2")
    assert (code, "--coarse" in said) == (1, True)
    code, said = superres("train fine --coarse coarse -o run --resume --steps 2")
    assert (code, "Resuming after step 1" in said) == (0, True)
    assert {path: path.stat().st_mtime_ns for path in cached} == cached


@pytest.mark.parametrize("superres", ["reinstalled since"], indirect=True)
def test_a_cache_trains_this_releases_network_without_its_sources(superres):
    for sources in ("fine", "coarse"):
        shutil.rmtree(sources)
    code, said = superres("train run/cache -o new --scale 2 --steps 1 --batch-size 1")
    assert code == 0 and "on 1 volume(s)" in said and Path("new/model.safetensors").exists()
