"""Enlarge a thick-slice scan of a generated head, and draw it before and after."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..request import METHODS, Request
from ..runtime.atomic import atomic_path, check_not_held
from . import options
from .console import progress_bar, say

if TYPE_CHECKING:
    import numpy as np

_SLICE_RATIO = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("superres-demo"), help="a folder (default %(default)s)"
    )
    parser.add_argument("--method", choices=METHODS, default="auto")
    options.add_device(parser.add_argument)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from .. import io, pipeline
    from ..evaluation.phantom import make_phantom, thick_slice_scan
    from ..volume.resample import resample

    scan_file, result_file = (arguments.output / f"phantom-{name}.nii.gz" for name in ("scan", "result"))
    io.check_destination(result_file, overwrite=True)
    picture = arguments.output / "phantom-before-after.png"
    for path in (scan_file, result_file, picture):
        check_not_held(path)
    truth = make_phantom()
    scan = thick_slice_scan(truth, _SLICE_RATIO)
    with progress_bar() as progress:
        result = pipeline.enlarge(
            [scan], Request(arguments.method, profile=("gaussian",), device=arguments.device), progress
        )
    io.write_volume(scan, scan_file, overwrite=True)
    io.write_volume(result.volume, result_file, overwrite=True)

    def psnr(estimate: np.ndarray) -> str:
        return f"{10 * np.log10(np.ptp(truth.voxels) ** 2 / np.mean((estimate - truth.voxels) ** 2)):.1f} dB"

    spline, sharp = resample(scan.voxels, scan.grid, truth.grid), result.volume.voxels
    panels = {
        f"Before: {_SLICE_RATIO} mm slices": scan.voxels.repeat(_SLICE_RATIO, axis=0),
        f"B-spline, {psnr(spline)}": spline,
        f"After: {result.method}, {psnr(sharp)}": sharp,
        "The phantom": truth.voxels,
    }
    _draw(panels, float(truth.voxels.max()), picture)
    say(
        "\n".join([*result.notes, f"PSNR: {psnr(sharp)} by {result.method}, {psnr(spline)} by B-spline interpolation."])
    )
    say(f"Wrote {scan_file}, {result_file} and {picture}")
    return 0


def _draw(panels: dict[str, np.ndarray], white: float, path: Path) -> None:
    """A coronal cut through each volume, across the thick slices."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * len(panels), 3.6), facecolor="black", layout="constrained")
    for axes, (title, voxels) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(
            voxels[:, voxels.shape[1] // 2], cmap="gray", vmin=0, vmax=white, origin="lower", interpolation="nearest"
        )
        axes.set_title(title, color="white")
        axes.set_axis_off()
    with atomic_path(path) as partial:
        figure.savefig(partial)
