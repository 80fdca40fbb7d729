"""What carried labels are worth, and what they cost.

    python benchmarks/labels.py [--skull FOLDER] [--speed]

Labels are drawn on thick slices, carried, and compared by Dice with the fine truth. FOLDER holds thick.nii.gz and
thin.nii.gz, two reconstructions of one CT; bone is drawn on both by one threshold. Generated lesions are drawn where
they fill more than half of a thick voxel. --speed times the labels against the scan's own reconstruction instead.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from common import head, large_ct
from scipy import ndimage

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.reconstruction.labels import carry_labels
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.labels import Segmentation
from SuperResolutionLib.volume.volume import Volume
from SuperResolutionLib.volume.warp import warp

SHAPE, RATIO = (80, 96, 96), 5
BONE_HU = 300


def noise(rng, width):
    values = ndimage.gaussian_filter(rng.normal(size=SHAPE), width)
    return values / values.std()


def lesions(rng, radii, count):
    """Lumpy ellipsoids."""
    points, depth = np.moveaxis(np.indices(SHAPE), 0, -1), np.full(SHAPE, -np.inf)
    for _ in range(count):
        axes = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.uniform(0.7, 1.5, 3)
        distance = np.linalg.norm((points - rng.uniform(8, np.subtract(SHAPE, 8))) @ axes, axis=-1)
        depth = np.maximum(depth, rng.uniform(*radii) - distance)
    return depth + 0.7 * noise(rng, 2) > 0


def thick(values):
    return values.reshape(-1, RATIO, *SHAPE[1:]).mean(axis=1, dtype=np.float32)


def generated(radii, count, contrast=100, tremor=0.0):
    """The scan, what is drawn on it, the truth, and the threshold. `tremor` is how far an outline strays, in pixels."""
    rng, grid = np.random.default_rng(7), Grid.axis_aligned((SHAPE[0] // RATIO, *SHAPE[1:]), (RATIO, 1, 1))
    truth = lesions(rng, radii, count)
    scan = thick(100 + contrast * ndimage.gaussian_filter(np.float32(truth), 0.5) + 10 * noise(rng, 1.5))
    scan += rng.normal(0, 4, grid.shape)
    places = np.indices(grid.shape) + [each * noise(rng, (0, 4, 4))[::RATIO] for each in (0, tremor, tremor)]
    drawn = ndimage.map_coordinates(thick(truth) > 0.5, places, order=0, mode="nearest")
    fine = Volume(np.float32(truth), grid.with_spacing(1))
    return Volume(scan, grid), drawn, fine, 100 + contrast / 2 if contrast else None


def skull(folder):
    scan, thin = (io.read_volume(folder / f"{name}.nii.gz") for name in ("thick", "thin"))
    return scan, scan.voxels > BONE_HU, Volume(np.float32(thin.voxels) - BONE_HU + 0.5, thin.grid), BONE_HU


def scores(scan, drawn, fine, threshold):
    """The truth is where `fine` is over a half."""
    sharp, labels = pipeline.enlarge([scan], Request()).volume, [Segmentation((Volume(np.uint8(drawn), scan.grid),))]
    truth = warp(fine.voxels, fine.grid, sharp.grid, 1) > 0.5
    found = [
        warp(np.float32(drawn), scan.grid, sharp.grid, 1) > 0.5,
        *(carry_labels(labels, sharp.grid, sharp=each)[0][0].layers[0].voxels > 0 for each in (None, sharp)),
        *([] if threshold is None else [sharp.voxels > threshold]),
    ]
    return [2 * (mask & truth).sum() / (mask.sum() + truth.sum()) for mask in found]


def speed(name, scan):
    started = time.process_time()
    sharp = pipeline.enlarge([scan], Request()).volume
    seconds = time.process_time() - started
    cells = np.indices(scan.grid.shape, sparse=True)
    parcels = sum(5**axis * (5 * cells[axis] // size) for axis, size in enumerate(scan.grid.shape))
    for kind, voxels in (("one threshold", scan.voxels > np.quantile(scan.voxels, 0.9)), ("125 parcels", parcels)):
        started = time.process_time()
        carry_labels([Segmentation((Volume(np.uint8(voxels), scan.grid),))], sharp.grid, sharp=sharp)
        spent = time.process_time() - started
        print(f"{name}, {kind}: {spent:.1f} s of processor time, {spent / seconds:.2f} of the scan's")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--skull", type=Path, metavar="FOLDER")
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    if arguments.speed:
        speed("Head", head())
        speed("Large CT", large_ct())
        return
    cases = {"Skull phantom": skull(arguments.skull)} if arguments.skull else {}
    cases |= {
        "Lesions of 4 to 10 mm": generated((2, 5), 35),
        "The same, outlines off by 0.8 pixels": generated((2, 5), 35, tremor=0.8),
        "The same, with no contrast": generated((2, 5), 35, contrast=0),
        "Lesions of 12 to 22 mm": generated((6, 11), 8),
    }
    print("| Dice | Linear interpolation | By shape alone | Carried | Thresholding the result |")
    for name, case in cases.items():
        print(f"| {name} |", *(f"{score:.3f} |" for score in scores(*case)))


if __name__ == "__main__":
    main()
