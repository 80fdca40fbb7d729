"""Makes training_0_2_0.tar.gz: a run of a small unrolled network with its cache, and what older weights estimated.

Run it with commit 60f78c7 first on PYTHONPATH, and not from this checkout's root.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch

from SuperResolutionLib import io
from SuperResolutionLib.calibration.calibrate import describe
from SuperResolutionLib.cli.main import main
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.networks.loading import build_model, load_model
from SuperResolutionLib.networks.mtvnet.engine import Savings
from SuperResolutionLib.networks.mtvnet.enlarger import Enlarger
from SuperResolutionLib.networks.mtvnet.unrolled.config import UnrolledConfig
from SuperResolutionLib.networks.weights import save_weights
from SuperResolutionLib.volume.grid import Grid, whole_box
from SuperResolutionLib.volume.volume import Volume

archive, here = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parent
os.chdir(tempfile.mkdtemp())
with tarfile.open(here / "one_pass_0_1_0.tar.gz") as older:
    older.extractall("older")

phantom = make_phantom((20, 20, 20))
io.write_volume(Volume((1000 * phantom.voxels / phantom.voxels.max()).astype(np.int16), phantom.grid), "fine/a.nii")
os.utime("fine/a.nii", (1_700_000_000, 1_700_000_000))  # whole seconds, which an archive keeps exactly
torch.manual_seed(0)
save_weights(build_model(UnrolledConfig(((1, 1, 1), (1,)), (4, 4, 4), (4, 4, 4), width=0)), "start.safetensors")
assert not main(["train", "fine", "-o", "run", "--weights=start.safetensors", "--steps=2", "--batch-size=1"])
record = Path("run/run.json")
record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))  # the only place that names this folder

voxels = np.random.default_rng(0).random((25, 12, 20), np.float32)
scan = Volume(voxels, Grid.axis_aligned(voxels.shape, (3, 1, 1)))
target, estimates = scan.grid.with_spacing(1), {}
for profile in ("auto", "gaussian"):
    described = describe(scan, profile)[0]
    enlarger = Enlarger(
        load_model("older/run/model.safetensors"), described, target, torch.device("cpu"), Savings(half_precision=False)
    )
    scale, estimate = described.intensity, enlarger.block(whole_box(target.shape))
    estimates[profile] = scale.offset + scale.span * estimate[::2, ::3, ::3]
np.savez("one_pass_estimates.npz", **estimates)

with tarfile.open(archive, "w:gz") as packed:
    for name in ("fine", "run", "one_pass_estimates.npz"):
        packed.add(name, filter=lambda entry: None if "tensorboard" in entry.name or ".png" in entry.name else entry)
