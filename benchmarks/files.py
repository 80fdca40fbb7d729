"""Seconds to write and read a CT in each format, beside plain SimpleITK on the same voxels.

    python benchmarks/files.py [--slices 200]

The CT is the generated head in Hounsfield units with noise, 512 x 512 a slice, as int16. Times are processor seconds.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from SuperResolutionLib import io
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.io.images import to_image
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.volume import Volume


def seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def mebibytes(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slices", type=int, default=200)
    shape = (parser.parse_args().slices, 512, 512)
    head = np.resize(make_phantom((8, 512, 512)).voxels, shape)
    noise = 10 * np.random.default_rng(0).standard_normal(shape, np.float32)
    volume = Volume((2 * head - 1000 + noise).astype(np.int16), Grid.axis_aligned(shape, 0.5))
    image = to_image(io.Source((volume,)))
    warm_up = volume.cropped((slice(0, 2),) * 3)

    print(f"{'':12}{'write':>7}{'read':>7}{'MiB':>6}   SimpleITK:{'write':>7}{'read':>7}{'MiB':>6}")
    for suffix in (".nii.gz", ".nii", ".nrrd", ".mha", ".tif", ".ome.zarr", "/"):
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = f"{folder}/ours{suffix}", f"{folder}/theirs{suffix}"
            io.write_volume(warm_up, theirs)  # imports the format's libraries
            io.read_volume(theirs)
            row = f"{seconds(io.write_volume, volume, ours):7.2f}{seconds(io.read_volume, ours):7.2f}"
            row += f"{mebibytes(Path(ours)):6.0f}{'':13}"
            if suffix == "/":
                read = seconds(lambda path: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path)), ours)
                row += f"{'':7}{read:7.2f}"
            elif suffix != ".ome.zarr":
                row += f"{seconds(sitk.WriteImage, image, theirs):7.2f}{seconds(sitk.ReadImage, theirs):7.2f}"
                row += f"{mebibytes(Path(theirs)):6.0f}"
            print(f"{'DICOM' if suffix == '/' else suffix:12}{row}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
