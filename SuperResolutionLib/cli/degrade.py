"""Make a coarse scan from a fine volume.

The scan covers the same place in the patient, in the same units and voxel type.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SuperResolutionError
from ..runtime.atomic import check_not_held
from ..training.recipe import CHOICES
from . import options
from .console import say

if TYPE_CHECKING:
    from ..evaluation.degradation import Degradation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a fine volume")
    parser.add_argument("-o", "--output", required=True, help="the coarse scan")
    parser.add_argument("--overwrite", action="store_true", help="replace OUTPUT if it exists")
    add_scanner_arguments(parser)


def add_scanner_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input-spacing", type=options.spacing, metavar="MM|I,J,K", help="for files that state none")
    scanner = parser.add_argument_group("the simulated scanner")
    each: dict[str, Any] = {"action": "append", "default": []}
    add = scanner.add_mutually_exclusive_group().add_argument
    add("--scale", type=options.numbers, metavar="N|I,J,K", help="times coarser (default 2)", **each)
    add("--spacing", type=options.spacing, metavar="MM|I,J,K", help="the coarse spacing", **each)
    add = scanner.add_argument
    add("--profile", choices=CHOICES["profile"], default="gaussian", help="the blur (default gaussian)")
    add("--thickness", type=float, metavar="MM", help="of the slices (default: their spacing)")
    add("--gap", type=float, default=0.0, metavar="SHARE", help="of the slice spacing that no slice covers, as 0.2")
    add("--zero-fill", type=float, default=1.0, metavar="N", help="make N x N pixels of each, as MRI scanners do")
    add("--slice-motion", type=float, default=0.0, metavar="MM", help="move each slice by about so many mm and degrees")
    add("--noise", type=float, default=0.0, metavar="SHARE", help="of the intensity range, as 0.01")
    add("--seed", type=int, default=0, metavar="N", help="of the noise and the motion")


def degradations_from(arguments: argparse.Namespace) -> list[Degradation]:
    """One for each --scale or --spacing."""
    from ..evaluation.degradation import Degradation

    shared = {name: getattr(arguments, name) for name in Degradation.__dataclass_fields__.keys() - {"scale", "spacing"}}
    given = [Degradation(scale=scale, **shared) for scale in arguments.scale]
    return given + [Degradation(spacing=spacing, **shared) for spacing in arguments.spacing] or [Degradation(**shared)]


def run(arguments: argparse.Namespace) -> int:
    from .. import io

    degradation, *others = degradations_from(arguments)
    if others:
        raise SuperResolutionError("one scan is made at a time; give --scale or --spacing once")
    io.check_destination(arguments.output, inputs=[arguments.input], overwrite=arguments.overwrite)
    check_not_held(arguments.output)
    scan = degradation.scan(io.read_volume(arguments.input, input_spacing=arguments.input_spacing))
    io.write_volume(scan, arguments.output, overwrite=arguments.overwrite)
    say(f"Wrote {arguments.output}: {' x '.join(map(str, scan.grid.size_ijk))} voxels, {degradation}")
    return 0
