"""Makes release_0_2_0.tar.gz: cohorts, a result with its record, and unfinished OME-Zarr runs.

Run it with commit 60f78c7 first on PYTHONPATH, and not from this checkout's root.
"""

import importlib
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

import SuperResolutionLib
from SuperResolutionLib.cli.main import main
from Testing.io.samples import dicom_slice, save_series

assert SuperResolutionLib.__version__ == "0.2.0"
archive = Path(sys.argv[1]).resolve()
os.chdir(tempfile.mkdtemp())
with tarfile.open(archive.with_name("release_0_1_0.tar.gz")) as older:
    older.extract("fixed.safetensors")


def superres(line):
    return main(line.split())


def voxels(*shape):
    return (1000 + 3000 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 2)).astype(np.int16)


def save(name, array, slice_spacing):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(array, np.diag([1, 1, slice_spacing, 1])).to_filename(name)


save("study/plain.nii", voxels(6, 5, 20), 2)
save("study/halfway.nii", voxels(6, 5, 25), 3.3)  # 82.5 mm, which float32 puts just below the half
save("study/dwi.nii", voxels(6, 5, 4, 2), 2)
Path("study/dwi.bval").write_text("0 1000\n")
Path("study/dwi.bvec").write_text("0 1\n0 0\n0 0\n")
axes = (1, 0, 0, 0, np.cos(np.radians(20)), -np.sin(np.radians(20)))
save_series(Path("study/tilted"), [dicom_slice(plane, (0, 0, 3 * k), axes) for k, plane in enumerate(voxels(14, 8, 6))])
save("bids/sub-01/anat/sub-01_T2w.nii.gz", voxels(6, 5, 4), 3)
Path("bids/T2w.json").write_text(json.dumps({"MRAcquisitionType": "2D", "SliceThickness": 3}))
Path("bids/dataset_description.json").write_text(json.dumps({"Name": "Generated", "BIDSVersion": "1.9.0"}))
save("seg.nii", (voxels(6, 5, 4) > 1000).astype(np.uint8), 2)
for path in Path().rglob("*"):  # whole seconds, which an archive keeps exactly
    os.utime(path, (1_700_000_000, 1_700_000_000))

assert not superres("run --each study -o built-in")
assert not superres("run --each study -o straight --straighten --profile box --method inr")
assert not superres("run --each bids -o derivative")
assert not superres("run study/dwi.nii -o single/sharp.nii.gz --labels seg.nii")
sink = importlib.import_module("SuperResolutionLib.io.zarr_sink")
run_block = sink.run_block


def only_the_first(job, block, progress):
    if block.marker.name != "0-0":
        raise KeyboardInterrupt
    return run_block(job, block, progress)


sink.run_block = only_the_first
for name, given in {
    "plain": "study/plain.nii",
    "halfway": "study/halfway.nii",
    "tilted": "study/tilted",
    "fixed": "study/plain.nii --weights fixed.safetensors --scale 2",
}.items():
    assert superres(f"run {given} -o {name}.ome.zarr --block-size 32") == 130
    assert Path(f"{name}.ome.zarr.unfinished/done/0-0").exists()

with tarfile.open(archive, "w:gz") as packed:
    for path in sorted(Path().iterdir()):
        packed.add(path)
