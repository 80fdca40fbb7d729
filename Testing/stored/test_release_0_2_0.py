"""Results and records of release 0.2.0 open here. make_release_0_2_0.py made the archive with that release's code."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.io.bids.sidecar import RECORD_KEY


@pytest.fixture
def superres(unpack, capsys):
    """Runs a command among the stored files, and gives its exit code and all that it said."""
    unpack("release_0_2_0")
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def results_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".csv"}


@pytest.mark.parametrize(
    ("data", "folder", "options", "count"),
    [
        ("study", "built-in", "", 4),
        ("study", "straight", "--straighten --profile box --method inr", 4),
        ("bids", "derivative", "", 1),
    ],
)
def test_a_finished_cohort_stays_finished_unless_its_options_change(superres, data, folder, options, count):
    line, before = f"run --each {data} -o {folder} {options}", results_in(folder)
    code, said = superres(line)
    assert (code, said.splitlines()[-1]) == (0, f"{count} skipped")
    code, said = superres(f"{line} --scale 3")
    assert code == 1 and f"{count} failed" in said.splitlines()
    assert results_in(folder).items() >= before.items()


@pytest.mark.parametrize("changed", ["plain.nii", "dwi.bvec", "tilted/IM3"])
def test_a_cohorts_record_notices_a_changed_input(superres, changed):
    os.utime(f"study/{changed}", (4e9, 4e9))
    code, said = superres("run --each study -o built-in")
    assert code == 1 and "1 failed" in said and "3 skipped" in said


def test_a_results_record_and_tables_are_known_as_ours_and_replaced(superres):
    earlier = json.loads(Path("single/sharp.json").read_text())[RECORD_KEY]
    code, said = superres("run study/dwi.nii -o single/sharp.nii.gz --labels seg.nii --overwrite --method edge")
    assert code == 0 and "something else" not in said and "not written by" not in said
    record = json.loads(Path("single/sharp.json").read_text())[RECORD_KEY]
    assert record != earlier and record.keys() >= earlier.keys()
    assert len(list(Path("single").iterdir())) == 5


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("plain", "study/plain.nii"),
        ("halfway", "study/halfway.nii"),  # its size is now rounded up
        ("tilted", "study/tilted"),
        ("fixed", "study/plain.nii --weights fixed.safetensors --scale 2"),
    ],
)
def test_an_unfinished_run_is_finished_by_the_same_command_and_by_no_other(superres, name, given):
    line = f"run {given} --block-size 32 -o"
    code, said = superres(f"{line} {name}.ome.zarr --profile box")
    assert code == 1 and "unfinished run with another input or other options" in said
    code, said = superres(f"{line} {name}.ome.zarr")
    assert code == 0 and "computed again" in said and not Path(f"{name}.ome.zarr.unfinished").exists()
    assert superres(f"{line} fresh.ome.zarr")[0] == 0
    np.testing.assert_array_equal(*(io.read_volume(f"{one}.ome.zarr").voxels for one in (name, "fresh")))
