"""Weights, a training run and a cache of release 0.2.0 open here. make_training_0_2_0.py made the archive."""

import csv
import shutil
from pathlib import Path

import pytest
import torch

from SuperResolutionLib import io, load_model
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.training.cache import open_cache
from SuperResolutionLib.volume.intensity import IntensityScale


@pytest.fixture(autouse=True)
def stored(unpack):
    unpack("training_0_2_0")


def test_its_weights_come_back_whole_and_enlarge_a_scan():
    model = load_model("run/model.safetensors")
    torch.testing.assert_close(model.state_dict(), torch.load("run/checkpoint.pt")["model"], atol=0, rtol=0)
    assert model.info.training == "start.safetensors fine-tuned for 2 steps of 1 examples"
    assert main(["run", "fine/a.nii", "-o", "sharp.nii", "--weights", "run/model.safetensors"]) == 0
    assert io.read_volume("sharp.nii").grid.shape == (40, 40, 40)


def test_its_run_resumes_with_its_optimisers_state_its_log_and_its_cache(capsys):
    log, cached = Path("run/log.csv").read_text(), sorted(Path("run/cache").glob("*.npy"))
    assert main(["train", "fine", "-o", "run", "--resume", "--steps", "3", "--device", "cpu"]) == 0
    assert "Resuming after step 2" in capsys.readouterr().out
    states = torch.load("run/checkpoint.pt")["optimiser"]["state"].values()
    assert {int(state["step"]) for state in states if "square" in state} == {3}
    longer = Path("run/log.csv").read_text()
    assert longer.startswith(log) and [row["step"] for row in csv.DictReader(longer.splitlines())] == ["1", "2", "3"]
    assert sorted(Path("run/cache").glob("*.npy")) == cached


def test_its_cache_holds_the_volume_and_trains_without_it():
    (entry,), source = open_cache(Path("run/cache")), io.read_volume("fine/a.nii")
    assert entry.fine.voxels[:] == pytest.approx(IntensityScale.measure(source).normalise(source.voxels), abs=1e-4)
    assert entry.fine.grid.index_to_lps == pytest.approx(source.grid.index_to_lps)
    shutil.rmtree("fine")
    assert main(["train", "run/cache", "-o", "new", "--weights=run/model.safetensors", "--steps=1"]) == 0
