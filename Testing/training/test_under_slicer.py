import os
import subprocess
import sys
from pathlib import Path

import pytest

from SuperResolutionLib.networks.loading import load_model

HERE = Path(__file__).resolve().parent


def slicer(*words, without=""):
    command = [sys.executable, HERE / "like_slicer.py", HERE.parents[1] / "train.py", *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"WITHOUT": without}, timeout=600)


def test_it_trains_with_slicers_packages_alone(scans, untrained, tmp_path):
    done = slicer(scans, "-o", tmp_path, "--weights", untrained["any"], "--steps=1", "--batch-size=1", "--scale=2")
    assert done.returncode == 0, done.stderr
    assert load_model(tmp_path / "model.safetensors").config.any_ratio
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cache",
        "checkpoint.pt",
        "log.csv",
        "model.safetensors",
        "run.json",
    ]


def test_a_cache_needs_no_imaging_library(cache, untrained, tmp_path):
    options = ["--weights", untrained["fixed"], "--steps=1"]
    done = slicer(cache, "-o", tmp_path, *options, without="simpleitk pydicom highdicom pillow")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("words", "without", "code", "says"),
    [
        (["--", "--help"], "", 0, "--minutes"),
        (["--steps", "many"], "", 2, "--steps"),
        (["--steps", "0"], "", 1, "steps must be a positive number"),
        ([], "torch", 1, "torch is not installed"),
    ],
)
def test_it_always_exits_with_the_right_code(scans, tmp_path, words, without, code, says):
    done = slicer(scans, "-o", tmp_path, *words, without=without)
    assert (done.returncode, says in done.stdout + done.stderr, "Traceback" in done.stderr) == (code, True, False)
