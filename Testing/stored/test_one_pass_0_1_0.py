"""Release 0.1.0's any-ratio network still loads and computes the same, and is no longer trained."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from SuperResolutionLib import load_model, pipeline
from SuperResolutionLib.calibration.description import describe
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.errors import SuperResolutionError
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.networks.mtvnet.engine import Savings
from SuperResolutionLib.networks.mtvnet.enlarger import Enlarger
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, whole_box
from SuperResolutionLib.volume.volume import Volume

WEIGHTS = "run/model.safetensors"
CUBES = torch.from_numpy(np.random.default_rng(0).random((1, 1, 48, 48, 48), np.float32))


@pytest.fixture(autouse=True)
def stored(unpack):
    unpack("one_pass_0_1_0")


@torch.no_grad()
def cores():
    return load_model(WEIGHTS)(CUBES)[0, 0, ::2, ::2, ::3].numpy()


def test_its_weights_give_the_recorded_output():
    recorded = np.load("cores.npy")
    assert np.abs(recorded - CUBES[0, 0, 8:-8:2, 8:-8:2, 8:-8:3].numpy()).max() > 1e-3
    np.testing.assert_allclose(cores(), recorded, atol=1e-5)


@pytest.mark.parametrize("profile", ["auto", "gaussian"])
def test_it_estimates_what_release_0_2_0_did(unpack, profile):
    unpack("training_0_2_0", "later")
    voxels = np.random.default_rng(0).random((25, 12, 20), np.float32)
    volume = Volume(voxels, Grid.axis_aligned(voxels.shape, (3, 1, 1)))
    scan, target = describe(volume, profile)[0], volume.grid.with_spacing(1)
    enlarger = Enlarger(load_model(WEIGHTS), scan, target, torch.device("cpu"), Savings(half_precision=False))
    estimate = scan.intensity.offset + scan.intensity.span * enlarger.block(whole_box(target.shape))
    np.testing.assert_allclose(estimate[::2, ::3, ::3], np.load("later/one_pass_estimates.npz")[profile], atol=1e-5)


@pytest.mark.parametrize("lost_its_weights", [False, True])
@pytest.mark.parametrize(("options", "code"), [([], 0), (["--steps=8"], 1)])
def test_its_run_gives_up_its_weights_and_keeps_the_rest(capsys, lost_its_weights, options, code):
    info, kept = load_model(WEIGHTS).info, {path: path.read_bytes() for path in Path("run").glob("[!m]*")}
    if lost_its_weights:
        Path(WEIGHTS).unlink()
    assert main(["train", "fine", "-o", "run", "--resume", *options]) == code
    assert ("no longer trained" in capsys.readouterr().err) == bool(code)
    np.testing.assert_allclose(cores(), np.load("cores.npy"), atol=1e-5)
    assert load_model(WEIGHTS).info == info
    assert len(kept) == 3 and {path: path.read_bytes() for path in kept} == kept


@pytest.mark.parametrize("options", ["-o run --resume --steps 8", f"-o other --weights {WEIGHTS} --cache run/cache"])
def test_the_step_that_is_offered_fine_tunes_the_built_in_network_on_the_same_cache(unpack, capsys, options):
    unpack("release_0_1_0", "release")
    Path("release/run/cache").rename("run/cache")
    assert main(["train", "fine", *options.split()]) == 1
    offered = shlex.split(capsys.readouterr().err.rpartition(": superres ")[2].replace("\\", "/"))
    assert offered == ["train", "run/cache", "-o", "NEW", "--weights", "shipped"]
    assert main([*offered, "--steps=1", "--batch-size=1"]) == 0
    assert load_model("NEW/model.safetensors").config == load_model().config


def test_it_enlarges_one_scan_without_adapting_and_refuses_to_merge():
    scans = [thick_slice_scan(make_phantom((32, 32, 32)), 4, axis) for axis in (0, 1)]
    result = pipeline.enlarge(scans[:1], Request(weights=WEIGHTS, adapt_minutes=1))
    assert result.volume.grid.shape == (32, 32, 32) and result.notes[0].startswith("Not adapted")
    with pytest.raises(SuperResolutionError, match="one scan at a time"):
        pipeline.enlarge(scans, Request(weights=WEIGHTS))
