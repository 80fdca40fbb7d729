"""Makes release_0_1_0.tar.gz. Run it with that release's checkout first on PYTHONPATH, and not from this one's root."""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

import SuperResolutionLib
from SuperResolutionLib.cli.main import main

assert SuperResolutionLib.__version__ == "0.1.0"
executors, loading, config, weights = (
    __import__(f"SuperResolutionLib.{name}", fromlist=["_"])
    for name in ("large.executors", "mtvnet.loading", "mtvnet.config", "mtvnet.weights")
)
archive = Path(sys.argv[1]).resolve()
os.chdir(tempfile.mkdtemp())


def superres(line):
    return main(line.split())


def save(name, voxels, spacing, origin=(0, 0, 0)):
    image = sitk.GetImageFromArray(voxels.astype(np.int16))
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    Path(name).parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, name)


fine = 1000 + 3000 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(20, 20, 20)), 2)
save("study/scan.nrrd", np.tile(fine[:6, :8], 2)[..., :24], (1, 1, 2))
save("fine/a.nii", fine, (1, 1, 1))
save("coarse/a.nii", fine.reshape(10, 2, 10, 2, 10, 2).mean((1, 3, 5)), (2, 2, 2), (0.5, 0.5, 0.5))
torch.manual_seed(0)
small = {"width": 4, "growth": 2, "heads": 1, "position_width": 4, "window": 2, "carriers": 2, "head_channels": (2,)}
weights.save_weights(loading.build_model(config.Config((8,), (2,), (2,), (1,), (2,), 2, **small)), "fixed.safetensors")
for path in Path().rglob("*"):  # whole seconds, which an archive keeps exactly
    os.utime(path, (1_700_000_000, 1_700_000_000))

fixed = "--weights fixed.safetensors --scale 2"
assert not superres("run --each study -o built-in")
assert not superres("run --each study -o box --profile box")
assert not superres(f"run --each study -o fixed {fixed}")
assert not superres("train fine --coarse coarse -o run --weights fixed.safetensors --steps 1 --batch-size 1")
run_block = executors.run_block


def only_the_first(job, block, progress):
    if block.marker.name != "0-0":
        raise KeyboardInterrupt
    return run_block(job, block, progress)


executors.run_block = only_the_first
for name, options in (("built-in", "--scale 2"), ("fixed", fixed)):
    for _ in range(20):  # the scheduler may hand out another block first
        assert superres(f"run study/scan.nrrd -o {name}.ome.zarr --block-size 32 {options}") == 130
        if Path(f"{name}.ome.zarr.unfinished/done/0-0").exists():
            break

record = Path("run/run.json")
record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))  # the only place that names this folder
with tarfile.open(archive, "w:gz") as packed:
    for path in sorted(Path().iterdir()):
        packed.add(path, filter=lambda entry: None if "tensorboard" in entry.name or ".png" in entry.name else entry)
