"""Score methods and weights against interpolation, on fine volumes.

Each volume is scanned coarsely in simulation, unless a real coarse scan is given, and then restored. Writes results.csv
and report.html.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SuperResolutionError
from ..request import Request
from ..runtime.progress import part_of
from ..training.run_folder import RECORD
from ..training.stored import read_record
from . import options
from .console import printable, progress_bar, say
from .degrade import add_scanner_arguments, degradation_from
from .main import describe_error, is_users_error

if TYPE_CHECKING:
    from ..evaluation.comparison import Comparison

_LABELS = {"auto": "Automatic", "mtvnet": "MTVNet", "inr": "INR", "edge": "Edge prior"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="FINE", help="fine volumes, or folders of them")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for the table and the page")
    parser.add_argument("--overwrite", action="store_true", help="replace them if they exist")
    each: dict[str, Any] = {"type": Path, "action": "append", "default": [], "metavar": "FILE"}
    parser.add_argument("--coarse", help="a real coarse scan in the same place and units; one a fine volume", **each)
    parser.add_argument("--mask", help="score only where this is not zero; one, or one a fine volume", **each)
    methods = parser.add_argument_group("what to compare with linear and B-spline interpolation")
    methods.add_argument(
        "--method",
        choices=_LABELS,
        action="append",
        default=[],
        help="may be repeated (default: auto, unless --weights is given)",
    )
    methods.add_argument("--weights", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    methods.add_argument("--told", action="store_true", help="tell the methods the scanner's profile")
    options.add_device(methods.add_argument)
    add_scanner_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    table, page = arguments.output / "results.csv", arguments.output / "report.html"
    if arguments.output.is_file():
        raise SuperResolutionError(f"{arguments.output} is a file; the table and the page need a folder")
    if (table.exists() or page.exists()) and not arguments.overwrite:
        raise SuperResolutionError(f"{arguments.output} holds an evaluation; pass --overwrite to replace it")
    degradation = degradation_from(arguments)

    from .. import io
    from ..evaluation import report
    from ..evaluation.comparison import Contender, compare
    from ..training.preparation import volumes_by_name

    found = [item for source in arguments.inputs for item in volumes_by_name(source).items()]
    volumes = dict(found) if len(dict(found)) == len(found) else {str(path): path for _, path in found}
    if len(arguments.coarse) not in (0, len(volumes)) or len(arguments.mask) not in (0, 1, len(volumes)):
        raise SuperResolutionError(
            f"give --coarse once for each of the {len(volumes)} fine volumes, and --mask likewise or once"
        )
    contenders = [Contender(*item) for item in _requests(arguments).items()]
    notes = [f"Simulated scans: {degradation}. The methods were {'' if arguments.told else 'not '}told the profile."]
    if arguments.coarse:
        notes = ["Real coarse scans, taken to be in the same place and units as the fine volumes."]
    notes += ["Only the voxels within the mask were scored."] * bool(arguments.mask)
    comparisons: list[Comparison] = []
    warnings = _seen_in_training(arguments.weights, list(volumes.values()))
    with progress_bar() as progress:
        for done, (name, path) in enumerate(volumes.items()):
            try:
                fine = replace(io.read_volume(path, input_spacing=arguments.input_spacing), name=name)
                share = part_of(progress, done / len(volumes), (done + 1) / len(volumes))
                mask = io.read_volume(arguments.mask[done % len(arguments.mask)]) if arguments.mask else None
                coarse = io.read_volume(arguments.coarse[done]) if arguments.coarse else None
                comparisons.append(compare(fine, coarse or degradation, contenders, share, mask))
            except Exception as error:
                if not is_users_error(error):
                    raise
                warnings.append(f"{name} was left out: {describe_error(error)}")
    for warning in warnings:
        print(f"superres: {printable(warning)}", file=sys.stderr)
    if comparisons:
        report.write_csv(comparisons, table)
        report.write_html(comparisons, notes + warnings, page)
        line = "{psnr_db:6.2f} dB  {gain_db:+6.2f} dB over B-spline  {quiet_gain_db:+6.2f} dB in quiet tissue  "
        for label, values in report.means(comparisons).items():
            say((line + "SSIM {ssim:.4f}  ").format(**dict(zip(report.COLUMNS, values, strict=True))) + label)
        say(f"Wrote {table} and {page}")
    return int(len(comparisons) < len(volumes))


def _requests(arguments: argparse.Namespace) -> dict[str, Request]:
    """By label. Bad weights and devices are refused here, and torch's start is kept out of the timings."""
    from ..networks.loading import load_model
    from ..reconstruction.device_choice import choose_device

    shared = {"profile": arguments.profile if arguments.told else "auto", "device": arguments.device}
    if arguments.coarse:  # a simulated scan states its thickness itself
        shared["thickness"] = arguments.thickness
    methods = arguments.method or ([] if arguments.weights else ["auto"])
    requests = {_LABELS[method]: Request(method=method, **shared) for method in methods}
    requests |= {f"MTVNet, {path}": Request(method="mtvnet", weights=str(path), **shared) for path in arguments.weights}
    choose_device(arguments.device)
    for request in requests.values():
        if request.method == "mtvnet":
            load_model(request.weights)
    return requests


def _seen_in_training(weights: list[Path], volumes: list[Path]) -> list[str]:
    warnings = []
    for path in weights:
        if (record := path.with_name(RECORD)).is_file():
            names = read_record(record)["volumes"]["training"]
            if seen := [name for name in names if any(v.resolve().as_posix().endswith(f"/{name}") for v in volumes)]:
                warnings.append(
                    f"{path} was trained on volumes named {', '.join(seen[:5])}; it may score too well there"
                )
    return warnings
