"""Score methods and weights against interpolation, on fine volumes.

Each volume is scanned coarsely in simulation and then restored. Writes results.csv and report.html.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SuperResolutionError
from ..request import DEVICES, Request
from ..runtime.progress import part_of
from ..training.run_folder import RECORD
from ..training.stored import read_record
from .console import printable, progress_bar, say
from .degrade import add_scanner_arguments, degradation_from
from .main import describe_error, is_users_error

if TYPE_CHECKING:
    from ..evaluation.comparison import Comparison

_LABELS = {"auto": "Edge prior", "mtvnet": "MTVNet", "inr": "INR"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="FINE", help="fine volumes, or folders of them")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for the table and the page")
    parser.add_argument("--overwrite", action="store_true", help="replace them if they exist")
    methods = parser.add_argument_group("what to compare with linear and B-spline interpolation")
    methods.add_argument(
        "--method",
        choices=_LABELS,
        action="append",
        default=[],
        help="may be repeated (default: mtvnet with the shipped weights, unless --weights is given)",
    )
    methods.add_argument("--weights", type=Path, action="append", default=[], metavar="FILE", help="may be repeated")
    methods.add_argument("--told", action="store_true", help="tell the methods the scanner's profile")
    methods.add_argument("--device", choices=DEVICES, default="auto")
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
    contenders = [Contender(*item) for item in _requests(arguments).items()]
    notes = [f"Simulated scans: {degradation}. The methods were {'' if arguments.told else 'not '}told the profile."]
    comparisons: list[Comparison] = []
    warnings = _seen_in_training(arguments.weights, list(volumes.values()))
    with progress_bar() as progress:
        for done, (name, path) in enumerate(volumes.items()):
            try:
                fine = replace(io.read_volume(path, input_spacing=arguments.input_spacing), name=name)
                share = part_of(progress, done / len(volumes), (done + 1) / len(volumes))
                comparisons.append(compare(fine, degradation, contenders, share))
            except Exception as error:
                if not is_users_error(error):
                    raise
                warnings.append(f"{name} was left out: {describe_error(error)}")
    for warning in warnings:
        print(f"superres: {printable(warning)}", file=sys.stderr)
    if comparisons:
        report.write_csv(comparisons, table)
        report.write_html(comparisons, notes + warnings, page)
        for label, (psnr, gain, ssim, *_) in report.means(comparisons).items():
            say(f"{psnr:6.2f} dB  {gain:+6.2f} dB over B-spline  SSIM {ssim:.4f}  {label}")
        say(f"Wrote {table} and {page}")
    return int(len(comparisons) < len(volumes))


def _requests(arguments: argparse.Namespace) -> dict[str, Request]:
    """By label. Bad weights and devices are refused here, and torch's start is kept out of the timings."""
    from ..networks.loading import load_model
    from ..runtime.device import choose_device

    shared = {"profile": arguments.profile if arguments.told else "auto", "device": arguments.device}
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
