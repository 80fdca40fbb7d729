"""Release 0.1.0's any-ratio network still loads, computes the same, and trains on."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from SuperResolutionLib import load_model, pipeline
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.request import Request

WEIGHTS = "run/model.safetensors"
CUBES = torch.from_numpy(np.random.default_rng(0).random((1, 1, 48, 48, 48), np.float32))


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).with_name("one_pass_0_1_0.tar.gz")) as archive:
        archive.extraction_filter = lambda member, path: member
        archive.extractall()


@torch.no_grad()
def cores():
    return load_model(WEIGHTS)(CUBES)[0, 0, ::2, ::2, ::3].numpy()


def test_its_weights_give_the_recorded_output():
    recorded = np.load("cores.npy")
    assert np.abs(recorded - CUBES[0, 0, 8:-8:2, 8:-8:2, 8:-8:3].numpy()).max() > 1e-3
    np.testing.assert_allclose(cores(), recorded, atol=1e-5)


def test_its_run_resumes_with_its_optimisers_state(capsys):
    assert main(["train", "fine", "-o", "run", "--resume", "--steps", "8", "--device", "cpu"]) == 0
    assert "Resuming after step 6" in capsys.readouterr().out
    states = torch.load("run/checkpoint.pt")["optimiser"]["state"].values()
    assert {int(state["step"]) for state in states if "square" in state} == {8}
    assert 0 < np.abs(cores() - np.load("cores.npy")).max() < 0.1


def test_it_enlarges_one_scan_without_adapting_and_refuses_to_merge():
    scans = [thick_slice_scan(make_phantom((32, 32, 32)), 4, axis) for axis in (0, 1)]
    result = pipeline.enlarge(scans[:1], Request(weights=WEIGHTS, adapt_minutes=1))
    assert result.volume.grid.shape == (32, 32, 32) and result.notes[0].startswith("Not adapted")
    with pytest.raises(SuperResolutionError, match="one scan at a time"):
        pipeline.enlarge(scans, Request(weights=WEIGHTS))
