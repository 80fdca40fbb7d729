"""Merging three stacks against enlarging one, and how time and memory grow with the stacks' size and number.

    python benchmarks/fusion.py [--head 160] [--pixels 96,144,216] [--stacks 3,6,12] [--full] [--moving]

The second and third stacks are moved by some degrees and millimetres, and no profile is told, so alignment is included.
The growth series has 30 slices of 4 mm in each stack; --full extends it to 512 x 512 pixels, which takes minutes.
The output is isotropic, so it grows with the cube of the pixels. With --moving, each slice has a pose of its own.
Every run has a process of its own, so that its peak memory is its own. Needs Linux or macOS.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from inr_common import gain, timed
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SuperResolutionLib import pipeline
from SuperResolutionLib.evaluation.phantom import make_phantom
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid, as_box
from SuperResolutionLib.volume.volume import Volume

SLICE_MM = 4.0
MOTIONS = (((0, 0, 0), (0, 0, 0)), ((2, -1, 2), (1.5, -2, 1)), ((-1, 3, 1), (-2, 1, 2)))
"""For each stack: a rotation vector in degrees and a shift in mm."""
DRIFT = 1.0
"""Of moving slices, in degrees and mm along each axis: the standard deviation."""


def sampled(head, grid):
    return ndimage.affine_transform(head.voxels, grid.index_map_to(head.grid), output_shape=grid.shape, order=1)


def rigid(centre, degrees, shift):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    motion[:3, 3] = centre + shift - motion[:3, :3] @ centre
    return motion


def scanned(head, grid, motion):
    fine = grid.with_spacing(np.where(grid.spacing == grid.spacing.max(), 1.0, grid.spacing))
    margin = SLICE_MM * (np.array(grid.shape) == 1)  # a single slice sees beyond its own extent
    fine = fine.cropped(as_box(-margin, fine.shape + margin))
    return Acquisition.named(grid, "gaussian").forward(sampled(head, fine.moved(motion)), fine)


def drifting_poses(count, seed):
    """[slice, 6]: even slices and then odd ones, of a head that keeps moving."""
    path = ndimage.gaussian_filter1d(np.random.default_rng(seed).normal(size=(count, 6)), 1.5, axis=0)
    return (DRIFT * (path - path.mean(0)) / path.std(0))[np.argsort(np.r_[0:count:2, 1:count:2])]


def simulate(head, pixels, pixel_mm, slices, moving=False, count=3):
    """Axial, coronal and sagittal stacks by turns, about the head's centre."""
    stacks, centre = [], head.grid.corners_lps().mean(axis=0)
    for number in range(count):
        axis, (degrees, shift) = number % 3, np.add(MOTIONS[number % 3], 0.7 * (number // 3))
        thick = np.arange(3) == axis
        grid = Grid.axis_aligned(np.where(thick, slices, pixels), np.where(thick, SLICE_MM, pixel_mm))
        grid = grid.moved(rigid(centre, (0, 0, 0), centre - grid.corners_lps().mean(axis=0)))
        motion = rigid(centre, degrees, shift)
        if moving:
            parts = (grid.cropped(as_box(k * thick, np.where(thick, k + 1, pixels))) for k in range(slices))
            poses = (rigid(centre, pose[:3], pose[3:]) @ motion for pose in drifting_poses(slices, number))
            voxels = np.concatenate([scanned(head, *each) for each in zip(parts, poses, strict=True)], axis)
        else:
            voxels = scanned(head, grid, motion)
        stacks.append(Volume(voxels, grid, f"stack {number + 1}"))
    return stacks


def run_here(stacks):
    import resource  # Windows lacks it, and other benchmarks take their stacks from here

    result, seconds = timed(pipeline.enlarge, stacks, Request(device="cpu"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result.volume, seconds, peak


def run(stacks):
    """The result, the seconds and the peak bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(run_here, stacks).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--head", type=int, default=160, help="the 1 mm head's edge in mm; 0 skips it")
    parser.add_argument("--pixels", default="96,144,216", help="along a slice's edge, for the growth series")
    parser.add_argument("--stacks", default="3,6,12", help="numbers of stacks of 96 x 96 x 24")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--moving", action="store_true")
    arguments = parser.parse_args()

    if arguments.head:
        head = make_phantom((arguments.head,) * 3)
        stacks = simulate(head, arguments.head, 1.0, round(arguments.head / SLICE_MM))
        times = []
        for count in (1, 3):
            volume, seconds, _ = run(stacks[:count])
            decibels = gain(volume.voxels, stacks[0], Volume(sampled(head, volume.grid), volume.grid))
            print(f"{count} stack(s) of a {arguments.head} mm head: {seconds:.1f} s, {decibels:+.1f} dB over B-spline")
            times.append(seconds)
        print(f"three stacks take {times[1] / times[0]:.2f} times as long as one", flush=True)

    head, first = make_phantom((96,) * 3), None
    for count in map(int, filter(None, arguments.stacks.split(","))):
        each = run(simulate(head, 96, 1.0, 24, arguments.moving, count))[1] / count
        first = first or each
        print(f"{count} stacks: {each:.2f} s a stack, {each / first:.2f} times the first row's", flush=True)

    head = make_phantom((128,) * 3, spacing=1.5)
    print(f"{'three stacks of':>16}{'M voxels':>10}{'seconds':>9}{'s a M voxels':>14}{'peak GiB':>10}")
    for pixels in [*map(int, filter(None, arguments.pixels.split(","))), *([512] if arguments.full else [])]:
        volume, seconds, peak = run(simulate(head, pixels, 220 / pixels, 30, arguments.moving))
        millions = volume.grid.voxel_count / 1e6
        size = f"{pixels} x {pixels} x 30"
        print(f"{size:>16}{millions:10.1f}{seconds:9.1f}{seconds / millions:14.1f}{peak / 2**30:10.2f}", flush=True)


if __name__ == "__main__":
    main()
