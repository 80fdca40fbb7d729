"""Make a coarse scan from a fine volume.

The scan covers the same place in the patient, in the same units and voxel type.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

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
    size = scanner.add_mutually_exclusive_group()
    size.add_argument("--scale", type=options.numbers, default=(), metavar="N|I,J,K", help="times coarser (default 2)")
    size.add_argument("--spacing", type=options.spacing, default=(), metavar="MM|I,J,K", help="the coarse spacing")
    scanner.add_argument(
        "--profile", choices=CHOICES["profile"], default="gaussian", help="the blur (default gaussian)"
    )
    scanner.add_argument("--thickness", type=float, metavar="MM", help="of the slices (default: their spacing)")
    scanner.add_argument("--noise", type=float, default=0.0, metavar="SHARE", help="of the intensity range, as 0.01")
    scanner.add_argument("--seed", type=int, default=0, metavar="N", help="of the noise")


def degradation_from(arguments: argparse.Namespace) -> Degradation:
    from ..evaluation.degradation import Degradation

    return Degradation(**{name: getattr(arguments, name) for name in Degradation.__dataclass_fields__})


def run(arguments: argparse.Namespace) -> int:
    from .. import io

    degradation = degradation_from(arguments)
    io.check_destination(arguments.output, inputs=[arguments.input], overwrite=arguments.overwrite)
    scan = degradation.scan(io.read_volume(arguments.input, input_spacing=arguments.input_spacing))
    io.write_volume(scan, arguments.output, overwrite=arguments.overwrite)
    say(f"Wrote {arguments.output}: {' x '.join(map(str, scan.grid.size_ijk))} voxels, {degradation}")
    return 0
