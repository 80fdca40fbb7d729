"""Try the settings on a scan itself: make a block of it coarser, restore that, and compare with interpolation."""

from __future__ import annotations

import argparse
from dataclasses import replace

from ..errors import SuperResolutionError
from ..request import METHODS, PROFILES, Request
from . import console, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", metavar="SCAN")
    add("--mask", action=options.Once, metavar="FILE", help="score only where this volume is not zero")
    add = parser.add_argument_group("as for run").add_argument
    for name, choices in (("method", METHODS), ("profile", PROFILES)):
        add(f"--{name}", choices=choices, default="auto")
    options.add_device(add)
    add("--scale", type=options.numbers, metavar="N|I,J,K")
    add("--spacing", type=options.spacing, metavar="MM|I,J,K")
    add("--input-spacing", type=options.spacing, metavar="MM|I,J,K")
    add("--thickness", type=float, metavar="MM")
    add("--region", type=options.region, metavar="I:I,J:J,K:K|FILE")
    add("--weights", metavar="FILE")
    add("--series", metavar="N")
    add("--channel", metavar="N|grey")


def run(arguments: argparse.Namespace) -> int:
    names = ("method", "profile", "device", "scale", "spacing", "thickness", "weights")
    request = Request(**{name: getattr(arguments, name) for name in names})

    from .. import io
    from ..evaluation import selfcheck
    from ..plan import is_label_map
    from .region import region_corners

    choices = {name: getattr(arguments, name) for name in ("input_spacing", "series", "channel")}
    scan = io.open_source(arguments.scan, **choices).frames[0]
    if is_label_map(scan, request):
        raise SuperResolutionError(f"{scan.name} is a label map; give the scan, and this with --mask")
    if arguments.region:
        request = replace(request, region=tuple(region_corners(arguments.region, scan.grid)))
    mask = io.read_volume(arguments.mask) if arguments.mask else None
    with console.progress_bar() as progress:
        verdict = selfcheck.check(scan, request, progress, mask)
    if not verdict.gains_db:
        console.say("The scan is too smooth to tell; it may have been interpolated already.")
        return 0
    views = list(next(iter(verdict.visible_gains_db.values())))
    rows = [
        (profile, *(f"{gain:+.2f}" for gain in (whole, *verdict.visible_gains_db[profile].values())))
        for profile, whole in verdict.gains_db.items()
    ]
    console.say("Gain over interpolation in dB, on a block of the scan that was made coarser:")
    console.say(console.table([("profile", "full range", *views), *rows]))
    console.say(f"Worse than interpolation: {', '.join(verdict.losses)}." if verdict.losses else "No visible loss.")
    return 0
