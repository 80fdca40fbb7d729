"""Enlarge a scan, or merge several scans of one subject."""

from __future__ import annotations

import argparse

from ..request import DEVICES, INR_PARTS, INR_PRESETS, METHODS, PROFILES, Request
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("-o", "--output", required=True)
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--method", choices=METHODS, default="auto")
    parser.add_argument("--scale", type=float)
    parser.add_argument("--spacing", type=options.spacing, default=())
    parser.add_argument("--profile", choices=PROFILES, action="append", default=[])
    parser.add_argument("--thickness", type=float, action="append", default=[])
    parser.add_argument("--weights")
    parser.add_argument("--mask")
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--adapt-minutes", type=float, default=0.0)
    parser.add_argument("--inr-preset", choices=INR_PRESETS, default="default")
    parser.add_argument("--inr-without", choices=INR_PARTS, action="append", default=[])


def run(arguments: argparse.Namespace) -> int:
    request = Request(
        **{name: value for name, value in vars(arguments).items() if name in Request.__dataclass_fields__}
    )

    from .. import io, pipeline

    mask = io.read_volume(arguments.mask) if arguments.mask else None
    result = pipeline.run([io.read_volume(path) for path in arguments.inputs], request, mask=mask)
    io.write_volume(result.volume, arguments.output, overwrite=arguments.overwrite)
    print(*result.notes, *result.stacks, sep="\n")
    return 0
