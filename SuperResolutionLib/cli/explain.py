"""Show which input voxels shaped a region of MTVNet's output.

Writes a local attribution map that overlays the input, and a picture of it, and prints its diffusion index.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import SuperResolutionError
from ..request import PROFILES, Request
from ..runtime.atomic import check_not_held
from . import options
from .console import progress_bar, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a coarse scan")
    parser.add_argument("-o", "--output", required=True, help="the map, as a volume")
    parser.add_argument("--picture", type=Path, metavar="PNG", help="default: beside OUTPUT")
    parser.add_argument("--overwrite", action="store_true", help="replace the two files if they exist")
    parser.add_argument("--input-spacing", type=options.spacing, metavar="MM|I,J,K", help="for files that state none")

    region = parser.add_argument_group("the region (default: the middle of the scan)")
    point = region.add_mutually_exclusive_group()
    point.add_argument("--voxel", type=options.numbers, metavar="I,J,K", help="its centre, as a voxel of INPUT")
    point.add_argument("--ras", type=options.numbers, metavar="R,A,S", help="its centre in mm, as --ras=-12,30,4")
    region.add_argument("--size", type=int, default=8, metavar="N", help="its edge in output voxels (default 8)")
    region.add_argument("--steps", type=int, default=50, metavar="N", help="from blurred to sharp (default 50)")

    enlarging = parser.add_argument_group("as for `superres run`")
    enlarging.add_argument("--weights", metavar="FILE")
    enlarging.add_argument("--scale", type=float, metavar="N")
    enlarging.add_argument("--spacing", type=options.spacing, default=(), metavar="MM|I,J,K")
    enlarging.add_argument("--profile", choices=PROFILES, default="auto")
    enlarging.add_argument("--thickness", type=float, metavar="MM")
    options.add_device(enlarging.add_argument)


def run(arguments: argparse.Namespace) -> int:
    names = ("weights", "scale", "spacing", "profile", "thickness", "device")
    request = Request(method="mtvnet", **{name: getattr(arguments, name) for name in names})
    if len(arguments.voxel or arguments.ras or range(3)) != 3:
        raise SuperResolutionError("the region's centre takes three coordinates")
    picture = arguments.picture or Path(arguments.output.removesuffix(".gz")).with_suffix(".png")
    if picture.suffix.lower() != ".png":
        raise SuperResolutionError(f"the picture is a PNG file, so {picture} must end in .png")
    if picture.exists() and not arguments.overwrite:
        raise SuperResolutionError(f"{picture} exists; pass --overwrite to replace it")

    from .. import io

    io.check_destination(arguments.output, inputs=[arguments.input], overwrite=arguments.overwrite)
    for path in (arguments.output, picture):
        check_not_held(path)
    scan = io.read_volume(arguments.input, input_spacing=arguments.input_spacing)
    if arguments.ras:
        point = [-arguments.ras[0], -arguments.ras[1], arguments.ras[2]]
    else:
        point = scan.grid.to_lps(
            arguments.voxel[::-1] if arguments.voxel else [n // 2 for n in scan.grid.shape]
        ).tolist()

    from ..evaluation.attribution import attribution_map
    from ..evaluation.attribution_picture import draw_attribution

    with progress_bar() as progress:
        attribution = attribution_map(scan, request, point, progress, region_edge=arguments.size, steps=arguments.steps)
    io.write_volume(attribution.volume, arguments.output, overwrite=arguments.overwrite)
    draw_attribution(scan, attribution, picture)
    say(
        f"Diffusion index {attribution.diffusion_index:.2f} "
        f"(mean over axial slices {attribution.slice_diffusion_index:.2f})\nWrote {arguments.output} and {picture}"
    )
    return 0
