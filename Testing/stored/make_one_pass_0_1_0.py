"""Makes one_pass_0_1_0.tar.gz: a run of the any-ratio network, and what its weights computed.

Run it with release 0.1.0 on the path.
"""

import sys
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from SuperResolutionLib.mtvnet.any_ratio import COMPACT
from SuperResolutionLib.mtvnet.loading import build_model, load_model
from SuperResolutionLib.mtvnet.weights import save_weights
from SuperResolutionLib.phantom import make_phantom

from SuperResolutionLib import io
from SuperResolutionLib.cli.main import main

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    io.write_volume(make_phantom((24, 24, 24)), folder / "fine" / "a.nii")
    torch.manual_seed(0)
    sizes = {"width": 4, "growth": 2, "position_width": 4}
    save_weights(build_model(replace(COMPACT, shallow_channels=(0, 8), trunk_blocks=(1, 1), **sizes)), folder / "start")
    words = ["train", f"{folder}/fine", "-o", f"{folder}/run", "--weights", f"{folder}/start", "--device", "cpu"]
    assert main([*words, "--steps", "6", "--batch-size", "1", "--learning-rate", "0.03"]) == 0
    record = folder / "run" / "run.json"
    record.write_text(record.read_text().replace(f"{folder}/", ""))
    cubes = torch.from_numpy(np.random.default_rng(0).random((1, 1, 48, 48, 48), np.float32))
    with torch.no_grad():
        np.save(folder / "cores.npy", load_model(folder / "run" / "model.safetensors")(cubes)[0, 0, ::2, ::2, ::3])
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for name in ("fine", "cores.npy", "run/model.safetensors", "run/checkpoint.pt", "run/run.json", "run/log.csv"):
            archive.add(folder / name, name)
