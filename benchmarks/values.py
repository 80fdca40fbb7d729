"""What enlarging does to noise, to PET uptake values and to diffusion coefficients, on generated scans.

python benchmarks/values.py
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from SuperResolutionLib import pipeline
from SuperResolutionLib.evaluation.phantom import make_phantom, thick_slice_scan
from SuperResolutionLib.physics.acquisition import Acquisition
from SuperResolutionLib.request import Request
from SuperResolutionLib.volume.grid import Grid
from SuperResolutionLib.volume.header import Header
from SuperResolutionLib.volume.volume import Volume

METHODS = ("auto", "edge", "linear", "spline")
RANDOM = np.random.default_rng(0)


def enlarged(scan, method):
    return pipeline.enlarge([scan], Request(method, content="scan")).volume


def noisy(scan, deviation):
    return replace(scan, voxels=scan.voxels + deviation * RANDOM.standard_normal(scan.grid.shape, np.float32))


def noise():
    """A ball of water in air, with 5 mm slices and noise that is smooth over a pixel, as a CT's is."""
    grid = Grid.axis_aligned((100, 96, 96))
    radius = np.linalg.norm(np.indices(grid.shape).T - (np.array(grid.shape) - 1) / 2, axis=-1).T
    clean = thick_slice_scan(Volume((-1000 * (radius - 43.5).clip(0, 1)).astype("f4"), grid), 5)
    print("Noise in water, HU: the scan's, and then that of", ", ".join(METHODS))
    for deviation in (5, 20):
        grain = ndimage.gaussian_filter(RANDOM.standard_normal(clean.grid.shape, np.float32), (0, 0.7, 0.7))
        header = Header(modality="CT", thickness=5)
        scan = replace(clean, voxels=clean.voxels + deviation * grain / grain.std(), header=header)
        print(f"  {deviation}:", *(f"{enlarged(scan, method).voxels[radius < 28].std():.1f}" for method in METHODS))


def uptake():
    """Spheres four times as hot as their background, seen through a 6 mm blur on 4 mm voxels with 5% noise."""
    grid, diameters = Grid.axis_aligned((40, 120, 48), 2.0), (10, 17, 28, 37)
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    depths = [d / 2 - np.linalg.norm(points - (47.3, 30 + 57 * n, 39.6), axis=-1) for n, d in enumerate(diameters)]
    truth = (1 + 3 * (np.max(depths, axis=0) / 2 + 0.5).clip(0, 1)).astype("f4")
    coarse = grid.with_spacing(4.0)
    blurred = ndimage.gaussian_filter(truth, np.sqrt(6**2 - 4**2) / 2.355 / 2)
    voxels = Acquisition.named(coarse, "gaussian").forward(blurred, grid)
    scan = noisy(Volume(voxels, coarse, header=Header(modality="PT")), 0.05 * np.sqrt(voxels))
    shown = {"scan": scan.voxels.repeat(2, 0).repeat(2, 1).repeat(2, 2)}
    shown |= {method: enlarged(scan, method).voxels for method in ("auto", "linear", "spline")}
    print(f"Uptake, truly 4, as the maximum/mean of spheres of {diameters} mm; and the total over the scan's")
    for name, values in shown.items():
        cells = (f"{values[depth > 0].max():.2f}/{values[depth > 0].mean():.2f}" for depth in depths)
        print(f"  {name}:", *cells, f"{values.sum(dtype=float) / shown['scan'].sum(dtype=float):.4f}")


def diffusion():
    """A head at b = 0 and 1000 s/mm^2, with 2 mm pixels, 6 mm slices and 1% noise. Each frame is enlarged by itself."""
    head = make_phantom((72, 80, 72), spacing=2.0)
    levels = (60, 170, 520, 720, 800, 1000)  # the phantom's skull, fluid, grey matter, scalp, white matter and lesions
    unweighted = np.interp(head.voxels, levels, (0, 1000, 550, 300, 420, 700)).astype("f4")
    truth = np.interp(head.voxels, levels, (1.0, 3.0, 0.85, 1.0, 0.75, 1.2)).astype("f4")
    header, tissue = Header(modality="MR", acquisition_type="2D"), unweighted > 250
    frames = [
        noisy(replace(thick_slice_scan(replace(head, voxels=voxels), 3), header=header), 10)
        for voxels in (unweighted, unweighted * np.exp(-truth))
    ]
    print(f"ADC of {tissue.sum()} voxels: median error, mean size of the error, voxels falsely below 0.55e-3 mm^2/s")
    for method in METHODS:
        first, second = (enlarged(frame, method).voxels[tissue].clip(1) for frame in frames)
        errors = (found := np.log(first / second)) / truth[tissue] - 1
        print(f"  {method}: {np.median(errors):+.1%} {np.abs(errors).mean():.1%} {(found < 0.55).sum()}")


if __name__ == "__main__":
    noise()
    uptake()
    diffusion()
