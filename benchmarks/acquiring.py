"""Which way to spend a 2D MRI's scan time gives the best result: planes, slice thickness and gaps.

    python benchmarks/acquiring.py FINE... [--noise 0.02] [--edge 96]

FINE are volumes of about 1 mm. Every protocol takes the time of one series of 4 mm slices, whose noise is --noise of
the intensity range. Time goes as slices times averages; signal goes as thickness, and noise as one over the root of the
averages. Later series lie about 1 mm and 1 degree off. Figures are mean PSNR in dB, over that of the one 4 mm series
after B-spline interpolation.
"""

import argparse
from pathlib import Path

import numpy as np

from SuperResolutionLib import io, pipeline
from SuperResolutionLib.evaluation.degradation import Degradation
from SuperResolutionLib.evaluation.exams import Simulation
from SuperResolutionLib.output_grid import on_grid
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import as_box
from SuperResolutionLib.volume.resample import resample

USUAL_MM = 4
BORDER = 8
"""Voxels at each face that no protocol is scored on."""
PROTOCOLS = [(1, 4, 0), (1, 2, 0), (1, 3, 0), (1, 6, 0), (1, 4, 0.25), (1, 4, 0.5)]
PROTOCOLS += [(2, 4, 0), (2, 6, 0), (3, 4, 0), (3, 6, 0), (3, 8, 0), (3, 6, 0.25)]
"""Planes, slice spacing in mm, and the gap as a share of that. The first is the usual one."""


def noise_over_usual(planes, spacing, gap):
    averages = spacing / USUAL_MM / planes
    return USUAL_MM / (spacing * (1 - gap)) / np.sqrt(averages)


def psnrs(fine, planes, spacing, gap, noise):
    """Of the first series by B-spline interpolation, and of the result."""
    scales = [np.where(np.arange(3) == axis, spacing / fine.grid.spacing_ijk, 1) for axis in (2, 1, 0)[:planes]]
    series = [Degradation(tuple(scale), gap=gap, noise=noise) for scale in scales]
    exam = Simulation(series, header=True, misalignment=float(planes > 1)).exam(fine)
    truth, first = exam.truth, exam.scans[0]
    result = pipeline.enlarge(exam.scans, on_grid(Request(content="scan"), truth.grid)).volume.voxels
    inner = as_box([BORDER] * 3, np.subtract(fine.grid.shape, BORDER))
    errors = (each[inner] - truth.voxels[inner] for each in (resample(first.voxels, first.grid, truth.grid), result))
    return [-10 * np.log10(np.mean(np.square(error))) for error in errors]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fine", type=Path, nargs="+")
    parser.add_argument("--noise", type=float, default=0.02)
    parser.add_argument("--edge", type=int, default=96, help="of the middle block that is used, in voxels")
    arguments = parser.parse_args()
    volumes = []
    for volume in map(io.read_volume, arguments.fine):
        size = np.minimum(volume.grid.shape, arguments.edge)
        volumes.append(volume.cropped(as_box(start := (volume.grid.shape - size) // 2, start + size)))
    print("| Planes | Slice spacing, mm | Gap | Noise | First series, B-spline | Result |\n|---|---|---|---|---|---|")
    usual = None
    for planes, spacing, gap in PROTOCOLS:
        noise = arguments.noise * noise_over_usual(planes, spacing, gap)
        spline, result = np.mean([psnrs(fine, planes, spacing, gap, noise) for fine in volumes], axis=0)
        usual = spline if usual is None else usual
        print(f"| {planes} | {spacing} | {gap:.0%} | {noise:.1%} | {spline - usual:+.1f} | {result - usual:+.1f} |")


if __name__ == "__main__":
    main()
